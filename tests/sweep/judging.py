"""What becomes of one case on one target."""

import itertools
import json
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import canon
from canon.analysis.mixing import Apart, Lost, samples_in_outputs
from canon.ir import sizes
from canon.metadata import narrowed_feeds, narrowed_names
from canon.pipeline.choice import choose_target
from canon.pipeline.stages import compile_graph, load_shaped
from canon.runtimes.isolation import Isolated
from canon.tools.verification.comparison import precision_named
from tests.support.cases import runs

# Only the first two may ever happen.
OUTCOMES = ("pass", "refused", "crashed", "broken", "wrong")
# These runtimes have no empty tensors, and no exact integers past 2**24. A run that has one must fail, or be right.
_NEVER_EMPTY = ("opencv", "ncnn")
_SHORT_INTEGERS = ("opencv", "ncnn", "openvino", "mnn")
# These write other operators for dynamic sizes than for fixed ones, so a case is first tried as it was saved.
_TRIED_DYNAMIC = ("litert",)
SINGLE_PRECISION = {"rtol": 1e-5, "atol": 1e-5}


class Run(NamedTuple):
    feeds: dict
    want: list
    # Whether it is right too for the file to fail on these feeds.
    may_fail: bool = False


class Judge:
    """With `dynamic`, one file must serve all the runs of a case. Otherwise each size gets a file of its own."""

    def __init__(self, target, *, dynamic=False, patience=120, runtime=None, **options):
        self.dynamic, self.options = dynamic, {"target": target, **options}
        choice = {key: options[key] for key in ("opset", "target_options") if key in options}
        chosen = choose_target(canon.Options(target=target, **choice))
        self.least_tolerance = _least_tolerance(chosen.runtime.precision)
        self.suffix, self.runtime = chosen.suffix, Isolated(runtime or chosen.runtime, patience)
        self.target = chosen

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.runtime.close()

    @classmethod
    def or_skip(cls, target, *, runtime=None, **settings):
        """Skip the test if the runtime is not installed."""
        adapter = runtime or choose_target(canon.Options(target=target)).runtime
        if not adapter.is_installed():
            pytest.skip(adapter.how_to_install())
        return cls(target, runtime=runtime, **settings)

    def name_of(self, case):
        """What the list of refusals calls a case under these settings."""
        name = case if isinstance(case, str) else f"{case.parent.name}/{case.name}"
        settings = {key: value for key, value in self.options.items() if key != "target"}
        return " ".join([name, *(["dynamic"] if self.dynamic else []), *([json.dumps(settings)] if settings else [])])

    def __call__(self, case, model=None):
        """Give the outcome, and the reason for it. A detector counts with the best `nms` that the target has."""
        spec, model = json.loads((case / "case.json").read_bytes()), model or case / "model"
        outcome, detail = self._judge(case, model, spec, {})
        if outcome == "refused" and any("nms" in op for op in spec.get("ops", ())):
            for form in ("fixed", "none"):
                other, why = self._judge(case, model, spec, {"nms": form})
                if other != "refused":
                    return other, f"with --nms {form}: {why}".rstrip(": ")
        return outcome, detail

    def _judge(self, case, model, spec, nms):
        recorded = list(runs(case))
        if getattr(self.target.settings, "batch", False):
            recorded = _first_samples(self.target, model, recorded, spec)
            if not recorded:
                return "refused", "no run can be cut to one sample"
        groups = [({}, recorded)] if self.dynamic else _by_shapes(recorded)
        if len(groups) > 1 and self.target.name in _TRIED_DYNAMIC:
            outcome, detail = self._judge_groups([({}, [*recorded, recorded[0]])], model, spec, nms)
            if outcome not in ("pass", "refused"):
                return outcome, f"with dynamic shapes, {detail}"
        return self._judge_groups(groups, model, spec, nms)

    def _judge_groups(self, groups, model, spec, nms):
        for shapes, group in groups:
            with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
                warnings.simplefilter("ignore", canon.CanonWarning)
                path = Path(scratch, f"model{self.suffix}")
                try:
                    canon.convert(model, path, input_shapes=shapes, **nms, **self.options)
                except canon.CanonError as error:
                    return "refused", str(error)
                except Exception as error:
                    return "crashed", f"{type(error).__name__}: {error}"
                if nms:
                    # Paddle has no such outputs. The interpreter's count, once it has given Paddle's rows.
                    exact = _answers_with(canon.Options(input_shapes=shapes), model, group)
                    for (_, got), (_, want) in zip(exact, group, strict=True):
                        if found := differences(got, want, spec):
                            return "wrong", f"in the interpreter, {found}"
                    group = _answers_with(canon.Options(input_shapes=shapes, **nms), model, group)
                if failure := self.failure(path, group, spec):
                    return failure
        return "pass", ""

    def failure(self, path, group, spec):
        spec = spec | {key: max(spec[key], least) for key, least in self.least_tolerance.items()}
        try:
            interface = self.runtime.load(path)
            for run in itertools.starmap(Run, group):
                if found := self._differences(run, spec, interface):
                    shapes = [list(np.shape(array)) for array in run.feeds.values()]
                    return "wrong", f"{found}, on inputs of {shapes}"
        except canon.CanonError as error:
            return "broken", error.message
        return None

    def _is_beyond_the_runtime(self, run, interface):
        arrays = [np.asarray(array) for array in (*run.feeds.values(), *run.want)]
        has_empty = any(not array.size for array in arrays)
        has_large = any(array.dtype.kind in "iu" and (abs(array.astype(float)) >= 2**24).any() for array in arrays)
        if self.target.name == "litert":  # XNNPACK's BATCH_MATMUL cannot be resized to an empty batch.
            return any(None in port.shape and not np.size(run.feeds[port.name]) for port in interface.inputs)
        return (has_empty and self.target.name in _NEVER_EMPTY) or (has_large and self.target.name in _SHORT_INTEGERS)

    def _outputs(self, feeds, interface):
        """Take and give the model's own dtypes, where the file says that it has narrowed them."""
        outputs = self.runtime.run(narrowed_feeds(interface.metadata, feeds))
        narrowed = narrowed_names(interface.metadata)
        named = zip(interface.outputs, outputs, strict=True)
        return [array.astype(np.int64) if port.name in narrowed else array for port, array in named]

    def _differences(self, run, spec, interface):
        try:
            return differences(self._outputs(run.feeds, interface), run.want, spec)
        except canon.CanonError:
            if run.may_fail or self._is_beyond_the_runtime(run, interface):
                return None
            raise


def _by_shapes(recorded):
    """Give each set of input shapes, with the runs that have them."""
    groups = {}
    for feeds, want in recorded:
        groups.setdefault(tuple((name, array.shape) for name, array in feeds.items()), []).append((feeds, want))
    return [(dict(shapes), group) for shapes, group in groups.items()]


def _least_tolerance(precision):
    """No case can ask for more than the runtime's arithmetic gives."""
    if precision in ("float64", "float32"):
        return SINGLE_PRECISION if precision == "float32" else {}
    return {"rtol": precision_named(precision).rtol, "atol": precision_named(precision).atol}


def _first_samples(target, model, recorded, spec):
    """Cut each run to the batch that the target sets, and leave out those for which no answer is then known."""
    try:
        loaded = canon.load(model)
        canonical = canon.canonicalize(loaded)
        places = samples_in_outputs(canonical)
        graph = compile_graph(loaded, canon.Options(), last="canonical", target=target).graph
    except canon.CanonError:
        return recorded
    single = [name for name, value in zip(graph.input_names, graph.inputs, strict=True) if value.shape[:1] == (1,)]
    cut = []
    for whole, want in recorded:
        feeds = {name: array[:1] if name in single else array for name, array in whole.items()}
        if all(feeds[name].shape == whole[name].shape for name in whole):
            cut.append((feeds, want))
            continue
        feeds |= {name: feeds[name].take([0], axis) for name, axis in _later_batch_axes(canonical, places)}
        try:
            own = canon.run(graph, feeds)
        except canon.CanonError:
            continue
        first = list(map(_first_sample, want, own, places))
        # Where it is not known how the samples lie, the first rows are a guess, which the interpreter can only confirm.
        if Lost.UNKNOWN not in places or not differences(own, first, spec):
            cut.append((feeds, first))
    return cut


def _later_batch_axes(graph, places):
    """Yield each input that has the samples on a later axis, as a recurrent state does, and that axis."""
    counts = [y.shape[at.axis] for y, at in zip(graph.outputs, places, strict=True) if at == Apart(0)]
    symbols = {symbol for count in counts for symbol in sizes.symbols(count)}
    for name, value in zip(graph.input_names, graph.inputs, strict=True):
        yield from ((name, axis) for axis, size in enumerate(value.shape) if axis and symbols & {*sizes.symbols(size)})


def _first_sample(paddles, own, place):
    """Paddle's answer for a batch holds that for its first sample, unless the samples provably mix."""
    if place is Lost.MIXED:
        return own
    if isinstance(place, Apart):
        before, after = paddles.shape[: place.axis], paddles.shape[place.axis + 1 :]
        outer = place.outer if isinstance(place.outer, int) else own.shape[place.axis] // place.inner
        blocks = paddles.reshape(*before, outer, paddles.shape[place.axis] // outer, *after)
        first = blocks.take(range(own.shape[place.axis] // outer), place.axis + 1)
        return first.reshape(*before, own.shape[place.axis], *after)
    return paddles[: len(own)] if place is Lost.UNKNOWN and own.ndim else paddles


def _answers_with(options, model, group):
    """Give the interpreter's answers for these options."""
    graph = compile_graph(load_shaped(model, options), options, last="optimized").graph
    return [(feeds, canon.run(graph, {name: feeds[name] for name in graph.input_names})) for feeds, _ in group]


def differences(got, want, spec):
    """Say how the outputs depart from the model's, by the tolerances of the case, or give None."""
    if len(got) != len(want):
        return f"{len(got)} outputs, expected {len(want)}"
    for index, (mine, theirs) in enumerate(zip(map(np.asarray, got), want, strict=True)):
        if (mine.dtype, mine.shape) != (theirs.dtype, theirs.shape):
            return f"output {index} is {mine.dtype}{list(mine.shape)}, expected {theirs.dtype}{list(theirs.shape)}"
        if theirs.dtype.kind in "fc":
            apart, allowed = ~_are_close(mine, theirs, spec), 0
        else:
            apart, allowed = np.asarray(mine != theirs), spec.get("ties", 0) * theirs.size
        if apart.sum() > allowed:
            first = tuple(np.argwhere(apart)[0].tolist())
            return (
                f"output {index}: {apart.sum()} of {apart.size} differ; at {first}: {mine[first]}, not {theirs[first]}"
            )
    return None


def _are_close(got, want, spec):
    want = want.astype(np.promote_types(want.dtype, np.float64))
    size = np.abs(want[np.isfinite(want)]).max(initial=1.0)
    is_detections = want.dtype.kind == "f" and want.shape[1:] == (6,) and (want[:, 0] % 1 == 0).all()
    if is_detections and (np.abs(want[:, 1]) <= 1).all():  # A box's hundreds of pixels must not excuse a score.
        size = np.array([1, 1, size, size, size, size])
    return np.asarray(np.isclose(got, want, spec["rtol"], spec["atol"] * size, equal_nan=True))
