"""onnxruntime-web, in a browser: its WebGPU provider, and WebAssembly for what that lacks."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from canon import registry
from canon.formats.onnx.streaming import LARGEST_INLINE
from canon.legalization.fit import Objection
from canon.legalization.passes import Fitting, graph_pass, legalize, rewrite_once, target_pass
from canon.legalization.run_time_checks import require_windows_to_fit
from canon.passes.float16 import store_weights_halved
from canon.runtimes.web import Browser
from canon.support.text import format_bytes, format_counts
from canon.targets.onnxruntime import GUARDS, ROUGH_SIGMOID, OnnxRuntimeBase
from canon.targets.web.domains import DOMAINS
from canon.targets.web.lists import OnnxWithLists
from canon.targets.web.many_rows import guard_many_rows
from canon.targets.web.rules import RULES
from canon.targets.web.uploads import hide_sizes_of_uploads
from canon.targets.web.webgpu import VERSION, is_on_webgpu


@target_pass
def count_fallbacks(work: Fitting) -> None:
    """Report the ops that WebGPU lacks."""
    writer, opset = work.target.writer, work.target.opset
    written = (step.op_type for node in work.graph.walk() if node.is_computation for step in writer.steps(node, opset))
    lacking = Counter(op_type for op_type in written if not is_on_webgpu(op_type, opset))
    work.fit.report |= {"version": 1, "webgpu_lacks": dict(lacking.most_common())}
    listed = format_counts(lacking)
    if work.graph.provenance.is_pipeline:
        work.fit.summary.append('load it with executionProviders: ["wasm"]. On WebGPU its loops wait for every step')
    else:
        work.fit.summary.append(f"WebGPU lacks {listed}, which fall back to wasm" if listed else "WebGPU has every op")


@target_pass
def store_weights(work: Fitting) -> None:
    """Halve the weights for --fp16, and refuse more than WebAssembly can load."""
    if work.fit.half_weights:
        store_weights_halved(work.graph)
    sizes = {node: x.weight.nbytes for node in work.graph.walk() for x in node.outputs if x.weight is not None}
    if (total := sum(sizes.values())) > LARGEST_INLINE:
        reason = f"the weights take {format_bytes(total)}, and WebAssembly has 4 GB for them and their loaded copies"
        largest = max(sizes, key=sizes.__getitem__)
        work.fit.illegal[largest] = Objection(reason, hint="--fp16, or cut the model with --inputs and --outputs")


@registry.target("web")
class Web(OnnxRuntimeBase):
    """ONNX for onnxruntime-web, on WebGPU and wasm."""

    name = "web"
    profile_file = Path(__file__).with_name("web.toml")
    rules = RULES
    passes = (
        graph_pass(require_windows_to_fit).because(
            "WebGPU's Conv and pooling give nothing if the input is smaller than the kernel", seen_on=VERSION
        ),
        ROUGH_SIGMOID,
        legalize,
        *DOMAINS,
        guard_many_rows.because("Softmax and reductions of over 65,535 rows spoil the last element", seen_on=VERSION),
        rewrite_once,
        *GUARDS,
        count_fallbacks,
        store_weights,
        hide_sizes_of_uploads.because("What wasm hands to WebGPU may overwrite a tensor in use", seen_on=VERSION),
    )
    runtime = Browser
    # WebGPU has no integer layers, so rounding activations would only add work.
    int8_modes = ("weights",)
    # Many adapters have no float16.
    format = OnnxWithLists(computes_in_half=False)
