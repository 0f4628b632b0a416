"""The ops that Paddle Inference's passes fuse layers into, with and without oneDNN.

A oneDNN op may end with an activation, then a factor, then a change of shape.
"""

from __future__ import annotations

from typing import Literal, TypeAlias

from canon.builder import Builder
from canon.errors import InvalidOp, Unsupported
from canon.frontend.spelling import Spelling
from canon.handlers.paddle import activations, binary
from canon.handlers.paddle.attention import attend
from canon.handlers.paddle.conv import conv, conv_transpose
from canon.handlers.paddle.images import Layout, PaddingAlgorithm
from canon.handlers.paddle.linalg import folded_matmul, matmul
from canon.handlers.paddle.reshaping import flatten_to_matrix, reshape
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.primitives.activation import Softplus
from canon.registry import fixed, handler, legacy, pir

PostActivation: TypeAlias = Literal[
    "",
    "abs",
    "clip",
    "gelu",
    "gelu_erf",
    "gelu_tanh",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "mish",
    "relu",
    "relu6",
    "sigmoid",
    "sqrt",
    "swish",
    "tanh",
]
_HARD_SWISH_SLOPE = 1 / 6


def _activate(b: Builder, x: Value, name: PostActivation, alpha: float, beta: float) -> Value:
    """Each activation reads `alpha` and `beta` in its own way, which is that of oneDNN 3."""
    if (name == "relu6" and not beta) or (name == "hard_swish" and not alpha):
        raise Unsupported(
            f"fuse_activation={name!r} comes with fuse_alpha={alpha} and fuse_beta={beta}, as for an older oneDNN",
            "convert the model as it was before Paddle Inference's passes",
        )
    match name:
        case "":
            return x
        case "relu" | "leaky_relu":
            return activations.leaky_relu(b, x, negative_slope=alpha) if alpha else b.relu(x)
        case "clip" | "relu6":
            return b.clip(x, alpha, beta)
        case "gelu" | "gelu_erf" | "gelu_tanh":
            return activations.gelu(b, x, approximate=name == "gelu_tanh")
        case "hard_swish" if abs(alpha - _HARD_SWISH_SLOPE) < 1e-7 and beta == 0.5:
            return activations.hard_swish(b, x)
        case "hard_swish":
            return x * activations.hard_sigmoid(b, x, slope=alpha, offset=beta)
        case "hard_sigmoid":
            return activations.hard_sigmoid(b, x, slope=alpha, offset=beta)
        case "swish":
            return activations.swish(b, x, beta=alpha)
        case "mish":
            return activations.mish(b, x)
        case _:
            return {"abs": b.abs, "sigmoid": b.sigmoid, "sqrt": b.sqrt, "tanh": b.tanh}[name](x)


def _reshaped(b: Builder, x: Value, shape: list[int] | None) -> Value:
    return reshape(b, x, [*shape]) if shape else x


def _transposed(b: Builder, x: Value, perm: list[int] | None) -> Value:
    return b.transpose(x, perm) if perm else x


@handler("pd_op.fc", "pd_op.gemm_epilogue", legacy("fc", x="Input", ignore=["use_fc_padding", "use_gpu"]))
def fully_connected(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: Literal["", "relu"] = "",
    padding_weights: bool = False,
    fuse_activation: PostActivation = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fused_output_scale: float = 1.0,
    fused_reshape2_shape: list[int] | None = None,
) -> Value:
    # Padded weights have four spare rows and columns.
    y = folded_matmul(b, x, w[:-4, :-4] if padding_weights else w, x_num_col_dims=in_num_col_dims)
    y = y if bias is None else y + b.flatten(bias)
    y = _activate(b, b.relu(y) if activation_type else y, fuse_activation, fuse_alpha, fuse_beta)
    return _reshaped(b, y * fused_output_scale, fused_reshape2_shape)


@handler(
    "pd_op.fusion_repeated_fc_relu",
    legacy("fusion_repeated_fc_relu", outputs=("ReluOut", "Out")),
)
def repeated_fully_connected(b: Builder, x: Value, w: list[Value], bias: list[Value]) -> tuple[list[Value], Value]:
    """Give the result of each layer but the last, and then the last one's."""
    if len(w) != len(bias):
        raise InvalidOp(f"{len(w)} weights do not match {len(bias)} biases")
    results = [x]
    for weight, offset in zip(w, bias, strict=True):
        results.append(fully_connected(b, results[-1], weight, offset, activation_type="relu"))
    return results[1:-1], results[-1]


# What the passes copy from a plain matmul, beside the fused op's own attributes.
_REPEATED = ("alpha", "transpose_X", "transpose_Y")


@handler(
    "pd_op.fused_matmul",
    legacy(
        "fused_matmul",
        ignore=_REPEATED,
        fused_reshape_x="fused_reshape_X",
        fused_transpose_x="fused_transpose_X",
        fused_reshape_y="fused_reshape_Y",
        fused_transpose_y="fused_transpose_Y",
        fused_reshape_out="fused_reshape_Out",
        fused_transpose_out="fused_transpose_Out",
    ),
)
def fused_matmul(
    b: Builder,
    x: Value,
    y: Value,
    residual_data: Value | None,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    matmul_alpha: float = 1.0,
    fuse_activation: PostActivation = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fused_output_scale: float = 1.0,
    fused_reshape_x: list[int] | None = None,
    fused_transpose_x: list[int] | None = None,
    fused_reshape_y: list[int] | None = None,
    fused_transpose_y: list[int] | None = None,
    fused_reshape_out: list[int] | None = None,
    fused_transpose_out: list[int] | None = None,
) -> Value:
    """An operand is reshaped and then transposed, and the result the other way round."""
    x = _transposed(b, _reshaped(b, x, fused_reshape_x), fused_transpose_x)
    y = _transposed(b, _reshaped(b, y, fused_reshape_y), fused_transpose_y)
    product = matmul(b, x, y, transpose_x=trans_x, transpose_y=trans_y) * matmul_alpha
    product = product if residual_data is None else product + residual_data
    product = _activate(b, product, fuse_activation, fuse_alpha, fuse_beta) * fused_output_scale
    return _reshaped(b, _transposed(b, product, fused_transpose_out), fused_reshape_out)


@handler(
    "pd_op.fusion_squared_mat_sub",
    legacy("fusion_squared_mat_sub", outputs=("SquaredX", "SquaredY", "SquaredXY", "Out")),
)
def squared_matmul_difference(b: Builder, x: Value, y: Value, *, scalar: float = 1.0) -> tuple[Value | None, ...]:
    """The pairwise term of a factorization machine. The first three results are scratch space."""
    product = x @ y
    return None, None, None, (product * product - (x * x) @ (y * y)) * scalar


@handler(
    "pd_op.fused_conv2d",
    "pd_op.fused_conv3d",
    legacy("fused_conv2d", x="Input", outputs=["Output"]),
    legacy("fused_conv3d", x="Input", outputs=["Output"]),
)
def fused_conv(
    b: Builder,
    x: Value,
    filter: Value,
    bias: Value | None,
    residual_data: Value | None,
    *,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: list[int] | None = None,
    groups: int = 1,
    data_format: Layout = "NCHW",
    fuse_residual_connection: bool = False,
    fuse_activation: PostActivation = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
) -> Value:
    y = conv(
        b,
        x,
        filter,
        None if bias is None else b.flatten(bias),
        strides=strides,
        paddings=paddings,
        padding_algorithm=padding_algorithm,
        dilations=dilations,
        groups=groups,
        data_format=data_format,
    )
    if fuse_residual_connection:
        if residual_data is None:
            raise InvalidOp("fuse_residual_connection is set, but there is no residual")
        y = y + residual_data
    return _activate(b, y, fuse_activation, fuse_alpha, fuse_beta)


@handler(
    "pd_op.fused_conv2d_add_act",
    legacy("fused_conv2d_add_act", x="Input", outputs=["Output"]),
    legacy("conv2d_fusion", x="Input", outputs=["Output"]),
)
def conv_add_activation(
    b: Builder,
    x: Value,
    filter: Value,
    bias: Value | None,
    residual_data: Value | None,
    *,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: list[int] | None = None,
    groups: int = 1,
    data_format: Literal["NCHW", "AnyLayout"] = "NCHW",
    activation: Literal["identity", "relu", "sigmoid", "swish", "tanh"] = "relu",
    split_channels: list[int] | None = None,
) -> Value:
    """What the passes for a GPU make of a convolution."""
    if split_channels:
        raise Unsupported(f"split_channels={split_channels} is not supported")
    return fused_conv(
        b,
        x,
        filter,
        bias,
        residual_data,
        strides=strides,
        paddings=paddings,
        padding_algorithm=padding_algorithm,
        dilations=dilations,
        groups=groups,
        fuse_residual_connection=residual_data is not None,
        fuse_activation="" if activation == "identity" else activation,
        fuse_alpha=1.0 if activation == "swish" else 0.0,
    )


@handler("pd_op.conv2d_transpose_bias", legacy("conv2d_transpose_bias", x="Input", outputs=["Output"]))
def conv_transpose_bias(
    b: Builder,
    x: Value,
    filter: Value,
    bias: Value | None,
    output_size: list[Size] | None = None,
    *,
    strides: list[int],
    paddings: list[int],
    output_padding: list[int] | None = None,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: list[int] | None = None,
    groups: int = 1,
    data_format: Layout = "NCHW",
) -> Value:
    return conv_transpose(
        b,
        x,
        filter,
        output_size,
        bias=None if bias is None else b.flatten(bias),
        strides=strides,
        paddings=paddings,
        output_padding=output_padding,
        padding_algorithm=padding_algorithm,
        dilations=dilations,
        groups=groups,
        data_format=data_format,
    )


_FORMULAS = {"add": binary.add, "sub": binary.subtract, "mul": binary.multiply, "div": binary.divide}


def _elementwise(formula: str) -> tuple[Spelling, Spelling]:
    op = f"fused_elementwise_{formula}"
    return pir(f"pd_op.{op}", formula=fixed(formula)), legacy(op, formula=fixed(formula))


@handler(*(spelling for formula in _FORMULAS for spelling in _elementwise(formula)))
def fused_elementwise(
    b: Builder,
    x: Value,
    y: Value,
    *,
    formula: str,
    axis: int = -1,
    fuse_activation: PostActivation = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fused_output_scale: float = 1.0,
    fused_unsqueeze2_axes: list[int] | None = None,
) -> Value:
    result = _FORMULAS[formula](b, *binary.aligned(b, x, y, axis))
    result = _activate(b, result, fuse_activation, fuse_alpha, fuse_beta) * fused_output_scale
    return b.unsqueeze(result, fused_unsqueeze2_axes or ())


# oneDNN's kernel never goes over to the identity.
@handler(pir("pd_op.fused_softplus", ignore=["threshold"]), legacy("fused_softplus", ignore=["threshold"]))
def fused_softplus(
    b: Builder,
    x: Value,
    *,
    beta: float = 1.0,
    fuse_activation: PostActivation = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
) -> Value:
    return _activate(b, b.create_base_op(Softplus, [x * beta]) / beta, fuse_activation, fuse_alpha, fuse_beta)


@handler("pd_op.fused_transpose", legacy("fused_transpose"))
def fused_transpose(
    b: Builder,
    x: Value,
    *,
    axis: list[int],
    fused_squeeze2_axes: list[int] | None = None,
    fused_unsqueeze2_axes: list[int] | None = None,
    fused_reshape2_shape: list[int] | None = None,
    scale: float = 1.0,
    shift: float = 0.0,
    output_data_type: Literal["", "fp32"] = "",
) -> Value:
    if scale != 1 or shift != 0:
        raise Unsupported(f"scale={scale} and shift={shift} ask for oneDNN's int8, which is not supported")
    y = b.transpose(b.squeeze(x, fused_squeeze2_axes or ()), axis)
    y = b.create_cast(y, "float32") if output_data_type else y
    return b.unsqueeze(y, fused_unsqueeze2_axes) if fused_unsqueeze2_axes else _reshaped(b, y, fused_reshape2_shape)


@handler("pd_op.fusion_transpose_flatten_concat", legacy("fusion_transpose_flatten_concat"))
def transpose_flatten_concat(
    b: Builder, x: list[Value], *, trans_axis: list[int], flatten_axis: int, concat_axis: int
) -> Value:
    return b.concat([flatten_to_matrix(b, b.transpose(part, trans_axis), axis=flatten_axis) for part in x], concat_axis)


# The operand's shape says how many heads there are.
@handler(pir("pd_op.self_dp_attention", ignore=["head_number"]), legacy("self_dp_attention", ignore=["head_number"]))
def self_attention(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    """x holds the query, key and value as [batch, steps, 3, heads, width]."""
    query, key, value = (b.swap_axes(x[:, :, part], 1, 2) for part in range(3))
    return b.swap_axes(attend(b, query, key, value, scale=alpha), 1, 2)
