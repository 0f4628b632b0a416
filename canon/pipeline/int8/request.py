"""Checks what `--int8` is asked for, before any long work, and deals out its samples."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from canon import registry
from canon.errors import OptionError, RunError
from canon.ir.dtypes import Array, is_float
from canon.ir.feeds import Feeds
from canon.ir.graph import Graph
from canon.legalization.target import BaseTarget
from canon.options import Options
from canon.passes.int8.quantizer import quantizable_layers
from canon.passes.int8.scheme import Scheme
from canon.primitives.network import models_in
from canon.primitives.quantize import Dequantize
from canon.runtimes.onnxruntime import OnnxRuntime
from canon.samples import Sample, feeds_of, open_samples
from canon.support.spool import spooled
from canon.targets.onnxruntime import OnnxRuntimeTarget

_FIRST_OPSET = 13
# More samples than this on either side take longer, and change little.
_MOST_SAMPLES = 250
# So few numbers, such as a picture's size, may well be equal.
_FEW_NUMBERS = 4
_REAL_ONES = "about 100 different samples, like those that the model will see"


def require_scheme(graph: Graph, options: Options, target: BaseTarget) -> Scheme:
    goal = options.int8_agreement
    if options.int8 is None:
        raise OptionError("an agreement for int8 is given, but no samples", "add --int8 SAMPLES")
    if goal is not None and not (isinstance(goal, int | float) and 0 <= goal <= 1):
        raise OptionError(f"the agreement for int8 is {goal!r}", "a share from 0 to 1, such as 0.98")
    if options.fp16:
        raise OptionError("both int8 and float16 are asked for", "leave out --fp16 or --int8")
    if (scheme := target.int8_scheme) is None:
        able = [name for name in sorted(registry.targets) if getattr(registry.targets[name], "int8_scheme", None)]
        raise OptionError(f"the target {target.name!r} has no int8 scheme yet", f"--fp16, or one of {', '.join(able)}")
    if target.format.has_opset and target.opset < _FIRST_OPSET:
        raise OptionError(f"opset {target.opset} has no scales by channel, which int8 needs", "--opset 13 or later")
    if not (in_float := [model for model in models_in(graph) if not model.nodes_of(Dequantize)]):
        raise OptionError("the model is already quantized", "leave out --int8, and its own quantization is kept")
    if not any(quantizable_layers(model, scheme) for model in in_float):
        message = "the model has no convolution or matrix product with float32 weights, outside loops and branches"
        raise OptionError(message, "leave out --int8")
    return scheme


def choose_trial_target(target: BaseTarget) -> BaseTarget:
    """Give the target on whose runtime files are tried: this one if it can, or else the default."""
    runtime = target.runtime
    if runtime is not None and runtime.is_installed() and not runtime.is_simulator:
        return target
    if not OnnxRuntime.is_installed():
        raise RunError("--int8 tries its files on a runtime, and none is installed", OnnxRuntime.how_to_install())
    return OnnxRuntimeTarget(None)


class SampleSplit(NamedTuple):
    calibration: Sequence[Sample]
    held_out: Sequence[Sample]
    # How many of those are no copy of another sample.
    unseen: int


def split_samples(options: Options, graph: Graph) -> SampleSplit:
    """Deal them out at random, but always alike: a folder's order often follows the pictures' kinds."""
    assert options.int8 is not None
    given = open_samples(options.int8)
    if len(given) < 2:
        raise OptionError("one sample is too few, since int8 is judged on others than it is calibrated on", _REAL_ONES)
    order = np.random.default_rng(0).permutation(len(given))[: 2 * _MOST_SAMPLES].tolist()
    # They are kept as they were prepared.
    samples = spooled(_sound(given[index], graph) for index in order)
    digests = [_digest(feeds_of(sample, graph)) for sample in samples]
    if not (unseen := set(digests[1::2]) - set(digests[::2])):
        original = samples[2 * digests[::2].index(digests[1])]
        raise OptionError(f"the samples are all alike: {samples[1].name} is a copy of {original.name}", _REAL_ONES)
    return SampleSplit(samples[::2], samples[1::2], len(unseen))


def _digest(pieces: Iterable[Feeds]) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for feeds in pieces for array in feeds.values())).digest()


def _sound(sample: Sample, graph: Graph) -> Sample:
    feeds, hint = feeds_of(sample, graph)[0], "mend it, or take it out of the samples"
    for name, array in feeds.items():
        if is_float(array.dtype) and not np.isfinite(array).all():
            fault = "NaN" if np.isnan(array).any() else "an infinity"
            raise OptionError(f"{sample.name} is not finite: its input {name!r} holds {fault}", hint)
    if sample.picture is None:
        large = [array for array in feeds.values() if array.size > _FEW_NUMBERS]
        if large and all(map(_is_flat, large)):
            raise OptionError(f"{sample.name} is blank: each input holds one value throughout", hint)
    elif _is_flat(np.moveaxis(sample.pixels(), 2, 0)[None]):
        raise OptionError(f"{sample.name} is blank: all its pixels have one colour", hint)
    return sample


def _is_flat(array: Array) -> bool:
    """Each channel of an image may have a value of its own."""
    is_image = array.ndim == 4 and array[0, 0].size > _FEW_NUMBERS
    return bool((array == (array[:1, :, :1, :1] if is_image else array.flat[0])).all())
