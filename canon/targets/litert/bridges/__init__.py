"""The bridges that LiteRT uses, in the order in which they are tried."""

from canon.legalization.bridges import constants, indexing, products, ranks, sorting, widening, windows
from canon.legalization.bridges.arithmetic import abs_by_maximum, sign_by_comparing
from canon.targets.litert.bridges import arithmetic, nms, scatter

BRIDGES = (
    constants.precompute,
    widening.in_32_bits,
    widening.bools_as_int32,
    arithmetic.require_of_a_vector,
    arithmetic.hard_sigmoid_by_relu6,
    arithmetic.erf_by_tanh,
    sign_by_comparing,
    arithmetic.long_division,
    sorting.arg_reduce_by_top_k,
    products.integer_matmul,
    products.vectors_as_matrices,
    windows.one_axis_as_two,
    indexing.range_of_fixed_length,
    indexing.moving_window,
    indexing.gather_rows,
    indexing.gather_elements_flat,
    scatter.scatter_rows,
    scatter.scatter_elements_flat,
    nms.multiclass_by_kernel,
    nms.suppression_by_kernel,
    ranks.broadcast_at_low_rank,
    ranks.one_axis_at_a_time,
    ranks.reduce_at_low_rank,
    ranks.axis_in_the_middle,
    ranks.transpose_at_low_rank,
    abs_by_maximum,
    products.matmul_without_broadcasting,
)
