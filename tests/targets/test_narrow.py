"""What targets do about a runtime that holds 64 bits in 32."""

import numpy as np
import pytest

import canon
from canon.errors import CompileError, RunError
from canon.primitives.indexing import ScatterElements
from canon.runtimes.isolation import Isolated
from canon.runtimes.mnn import Mnn
from canon.runtimes.openvino import OpenVino
from tests.support.graphs import assert_same, build, kinds
from tests.targets.fitting import fitted

RUNTIMES = {"openvino": OpenVino, "mnn": Mnn}
LOSSES = {
    "a constant here needs more": build(lambda b, x: b.equal(x, 2**40), x="int64[3]"),
    "int64 in 32 bits, and this output": build(lambda b, x: (x, b.create_const([2**40], "int64")), x="float32[3]"),
    "the last digits decide": build(lambda b, x: b.arg_reduce("max", x, 0), x="float64[3]"),
    "float64 in 32 bits, and this output": build(lambda b, x: b.exp(x), x="float64[3]"),
}


def table(b):
    return b.create_const(np.arange(97, dtype="float32"))


# Each shows the upper bits of an input.
WIDE = {
    "hashed": lambda b, x: b.gather(table(b), x % 97),
    "picked": lambda b, x: x[1:],
    "compared": lambda b, x: b.equal(x, x[::-1]),
    "ranked": lambda b, x: b.arg_reduce("max", x + 1, 0),
}


@pytest.fixture(scope="module", params=RUNTIMES)
def run(request, tmp_path_factory):
    """Give a function that takes an int64 vector through a graph on the runtime, and checks the results."""
    if not RUNTIMES[request.param].is_installed():
        pytest.skip(f"{request.param} is not installed")
    with Isolated(RUNTIMES[request.param], 60) as process:

        def run(function, x):
            graph, feeds = build(function, x="int64[n]"), {"x": np.array(x, "int64")}
            process.load(fitted(graph, tmp_path_factory.mktemp("run"), request.param, narrow=True).path)
            assert_same(process.run(feeds), canon.run(graph, feeds))

        yield run


@pytest.mark.parametrize("reason", LOSSES)
def test_a_loss_that_would_show_is_refused_unless_it_is_accepted(reason, tmp_path):
    with pytest.raises(CompileError, match=f"(?s){reason}.*narrow=true"):
        fitted(LOSSES[reason], tmp_path, "openvino")
    assert not list(tmp_path.iterdir())
    assert fitted(LOSSES[reason], tmp_path, "openvino", narrow=True).path.exists()


def test_float64_that_holds_no_more_than_float32_converts(tmp_path):
    graph = build(
        lambda b, x, y: (b.exp(b.create_cast(x, "float32")), b.create_cast(y, "float64")[1:]),
        x="float64[3]",
        y="float32[3]",
    )
    fitted(graph, tmp_path, "openvino").assert_unchanged()


@pytest.mark.parametrize("target", ["mnn", "ipu"])
@pytest.mark.parametrize("name", WIDE)
def test_what_no_op_could_check_is_refused_unless_it_is_accepted(name, target, tmp_path):
    graph = build(WIDE[name], x="int64[3]")
    with pytest.raises(CompileError, match=r"(?s)may need more.*narrow=true"):
        fitted(graph, tmp_path, target)
    fitted(graph, tmp_path, target, narrow=True).assert_unchanged()


def test_the_ipu_refuses_a_product_that_may_wrap(tmp_path):
    with pytest.raises(CompileError, match="may need more"):
        fitted(
            build(lambda b, x: b.create_cast(b.create_cast(x, "int64") * 1000, "float32"), x="int32[3]"),
            tmp_path,
            "ipu",
        )


@pytest.mark.parametrize("target", [*RUNTIMES, "ipu"])
def test_tokens_and_masks_convert(target, tmp_path):
    def embed(b, ids, mask):
        rows = b.where(b.equal(ids, 0), 0, b.gather(table(b), ids))
        return rows * b.create_cast(mask, "float32"), ids + 1

    fitted(build(embed, ids="int64[3]", mask="int64[3]"), tmp_path, target).assert_unchanged()


@pytest.mark.parametrize("target", RUNTIMES)
def test_what_is_known_to_be_small_is_left_alone(target, tmp_path):
    graph = build(lambda b, x: b.arg_reduce("max", x, 1) * 3 % 7, x="float32[n, 50]")
    assert kinds(fitted(graph, tmp_path, target, fast_math=True).graph) == kinds(graph)


LARGE = [5, 20000003, -123456789, 2**29 + 1, -(2**28) - 1]
EXACT = {
    **{name: WIDE[name] for name in ("hashed", "picked", "compared")},
    "quotients": lambda b, x: (x / 7, x // -7, x % -7, x // (x[::-1] + 1), x % (x + 1)),
    "product": lambda b, x: x * 3 + 1,
    "constants": lambda b, x: (b.minimum(x * 3, 2**40), b.create_const([2**30 + 5], "int64")),
    "sum": lambda b, x: b.reduce("sum", x),
    "bounds": lambda b, x: (b.relu(x), b.clip(x, -(2**26) - 1, 2**26 + 1), b.pad(x, {0: (1, 0)}, 2**26 + 1)),
}


@pytest.mark.parametrize("name", EXACT)
def test_integers_past_2_to_24_are_exact(name, run):
    run(EXACT[name], LARGE)


def test_a_remainder_at_the_ends_of_int32(run):
    run(lambda b, x: (x % 97, x % 1, x % (2**31 - 1)), [2**31 - 1, -(2**31) + 1, 2**31 - 98, 0])


@pytest.mark.parametrize("name", WIDE)
def test_an_input_past_int32_fails_the_run(name, run):
    run(WIDE[name], [7, 3, 5])
    with pytest.raises(RunError):
        run(WIDE[name], [7, 3, 2**32 + 7])


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: x * x % 97,
        lambda b, x: b.cumsum(b.tile(x * 30000, [2]), 0) > 0,
        lambda b, x: b.create_cast(b.create_cast(x, "float32") * 1e5, "int64"),
    ],
)
def test_a_result_past_int32_fails_the_run(function, run):
    run(function, [3, 4])
    with pytest.raises(RunError):
        run(function, [3, 50000])


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: (b.reduce("max", x), b.arg_reduce("max", x, 0)),
        lambda b, x: (b.reduce("min", x), b.create_base_op(ScatterElements, [x, x % 2, x], axis=0, reduction="add")),
    ],
)
def test_a_kernel_that_would_round_fails_the_run(function, run):
    """In each pair, OpenVINO rounds the first and MNN the second."""
    run(function, [3, 4])
    with pytest.raises(RunError):
        run(function, [2**25 + 1, 2**25 + 2])
