"""onnxruntime's norms, which take in the sum before them."""

from __future__ import annotations

from typing import Literal

from canon.builder import Builder
from canon.handlers.onnx.parameters import MICROSOFT, ElementType
from canon.handlers.onnx.quantization import dequantize, precomputed
from canon.handlers.shared.norms import normalize_groups
from canon.ir.dtypes import FLOAT32, INT32
from canon.ir.graph import Value
from canon.ir.types import normalize_axis
from canon.primitives.norm import LayerNorm, divide_by_rms
from canon.registry import handler, onnx


def _layer_norm(b: Builder, x: Value, scale: Value, shift: Value | None, epsilon: float) -> Value:
    weights = [scale] if shift is None else [scale, shift]
    return b.create_base_op(LayerNorm(axis=x.rank - 1, epsilon=epsilon), [x, *weights])


@handler(onnx("SimplifiedLayerNormalization"))
def simplified_layer_norm(
    b: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: ElementType = FLOAT32
) -> Value:
    """The mean is taken in at least float32, whatever `stash_type` says."""
    return b.create_cast(divide_by_rms(b, x, range(normalize_axis(axis, x.rank), x.rank), epsilon), scale.dtype) * scale


@handler(onnx("SkipLayerNormalization", domain=MICROSOFT))
def skip_layer_norm(
    b: Builder, x: Value, skip: Value, scale: Value, shift: Value | None, bias: Value | None, *, epsilon: float = 1e-12
) -> tuple[Value, None, None, Value]:
    """The two results in the middle are for training."""
    total = (x if bias is None else x + bias) + skip
    return _layer_norm(b, total, scale, shift, epsilon), None, None, total


@handler(onnx("SkipSimplifiedLayerNormalization", domain=MICROSOFT))
def skip_simplified_layer_norm(
    b: Builder, x: Value, skip: Value, scale: Value, bias: Value | None, *, epsilon: float = 1e-12
) -> tuple[Value, None, None, Value]:
    total = (x if bias is None else x + bias) + skip
    return simplified_layer_norm(b, total, scale, epsilon=epsilon), None, None, total


@handler(onnx("EmbedLayerNormalization", domain=MICROSOFT, ignore=["mask_index_type"]))
def embed_layer_norm(
    b: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None,
    position_ids: Value | None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, Value, Value]:
    total = b.gather(words, ids) + b.gather(positions, b.arange(ids.shape[1]) if position_ids is None else position_ids)
    if segments is not None and segment_ids is not None:
        total += b.gather(segments, segment_ids)
    return _layer_norm(b, total, scale, shift, epsilon), _lengths(b, ids, mask), total


@handler(onnx("QEmbedLayerNormalization", domain=MICROSOFT))
def quantized_embed_layer_norm(
    b: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None,
    words_step: Value,
    positions_step: Value,
    segments_step: Value | None,
    scale_step: Value,
    shift_step: Value,
    words_zero: Value,
    positions_zero: Value,
    segments_zero: Value | None,
    scale_zero: Value,
    shift_zero: Value,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, Value]:
    total = dequantize(b, b.gather(words, ids), words_step, words_zero)
    total += dequantize(b, b.gather(positions, b.arange(ids.shape[1])), positions_step, positions_zero)
    if segments is not None and segment_ids is not None and segments_step is not None:
        total += dequantize(b, b.gather(segments, segment_ids), segments_step, segments_zero)
    scale = precomputed(b, dequantize(b, scale, scale_step, scale_zero))
    shift = precomputed(b, dequantize(b, shift, shift_step, shift_zero))
    return _layer_norm(b, total, scale, shift, epsilon), _lengths(b, ids, mask)


def _lengths(b: Builder, ids: Value, mask: Value | None) -> Value:
    if mask is None:
        return b.full(ids.shape[:1], 0, INT32)
    return b.reduce("sum", b.create_cast(b.equal(mask, 1), INT32), [1])


@handler(onnx("GroupNorm", domain=MICROSOFT, silu="activation"))
def group_norm(
    b: Builder,
    x: Value,
    scale: Value,
    shift: Value,
    *,
    groups: int,
    silu: bool,
    epsilon: float = 1e-5,
    channels_last: bool = True,
) -> Value:
    y = normalize_groups(b, b.move_axis(x, -1, 1) if channels_last else x, scale, shift, groups, epsilon)
    y = y * b.sigmoid(y) if silu else y
    return b.move_axis(y, 1, -1) if channels_last else y


@handler(onnx("SkipGroupNorm", domain=MICROSOFT, silu="activation"))
def skip_group_norm(
    b: Builder,
    x: Value,
    scale: Value,
    shift: Value,
    skip: Value,
    bias: Value | None,
    *,
    groups: int,
    silu: bool,
    epsilon: float = 1e-5,
    channels_last: Literal[1] = 1,
) -> tuple[Value, Value]:
    total = x + (b.unsqueeze(skip, [1, 2]) if skip.rank == 2 else skip)
    total = total if bias is None else total + bias
    return group_norm(b, total, scale, shift, groups=groups, silu=silu, epsilon=epsilon), total
