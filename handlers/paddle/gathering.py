"""Elements read at the places that an index tensor gives."""

from __future__ import annotations

from canon.builder import Builder
from canon.frontend.parameters import PaddleDType
from canon.handlers.paddle.axes import on_axis
from canon.ir import sizes
from canon.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from canon.ir.graph import Value
from canon.ir.sizes import Size
from canon.ir.types import broadcast_shapes
from canon.registry import handler, legacy, pir

# How a table is stored, sharded and updated in training.
_TABLE_SETTINGS = (
    *("sparse", "is_sparse", "is_distributed", "remote_prefetch", "grad_inplace", "trainer_id", "slot"),
    *("entry", "entry_config", "table_class", "table_names", "epmap", "height_sections"),
)


def as_index(b: Builder, index: Value) -> Value:
    return index if index.dtype in (INT32, INT64) else b.create_cast(index, INT64)


@handler("pd_op.gather", legacy("gather", axis=("Axis", "axis"), ignore=["overwrite"]))
def gather(b: Builder, x: Value, index: Value, axis: Size = 0) -> Value:
    index = as_index(b, b.squeeze(index, [1]) if index.rank == 2 else index)
    return on_axis(b, axis, x.rank, lambda axis: [b.gather(x, index, axis)])[0]


@handler("pd_op.index_select", legacy("index_select", axis="dim"))
def index_select(b: Builder, x: Value, index: Value, *, axis: int = 0) -> Value:
    return b.gather(x, b.flatten(index), axis)


@handler("pd_op.gather_nd", legacy("gather_nd"))
def gather_nd(b: Builder, x: Value, index: Value) -> Value:
    return b.expand(x, index.shape[:-1] + x.shape) if index.shape[-1] == 0 else b.gather_nd(x, index)


@handler("pd_op.take_along_axis", legacy("take_along_axis", x="Input", axis="Axis", outputs=["Result"]))
def take_along_axis(b: Builder, x: Value, index: Value, *, axis: int) -> Value:
    return b.gather_elements(x, index, axis)


@handler("pd_op.index_sample", legacy("index_sample"))
def index_sample(b: Builder, x: Value, index: Value) -> Value:
    return b.gather_elements(x, index, 1)


@handler("pd_op.multiplex", legacy("multiplex"))
def multiplex(b: Builder, x: list[Value], ids: Value) -> Value:
    """Row i comes from the candidate ids[i]."""
    chosen = b.create_cast(b.flatten(ids), INT64)
    return b.gather_nd(b.stack(x), b.stack([chosen, b.arange(chosen.shape[0])], 1))


@handler("pd_op.nonzero", legacy("where_index", x="Condition"))
def nonzero(b: Builder, x: Value) -> Value:
    if x.rank == 0:
        return nonzero(b, b.flatten(x))[:, :0]
    return b.transpose(b.nonzero(x), [1, 0])


@handler("pd_op.masked_select", legacy("masked_select", outputs=["Y"]))
def masked_select(b: Builder, x: Value, mask: Value) -> Value:
    shape = broadcast_shapes(x.shape, mask.shape)
    return b.gather(b.flatten(b.expand(x, shape)), b.nonzero(b.flatten(b.expand(b.create_cast(mask, BOOL), shape)))[0])


@handler(pir("pd_op.embedding", ignore=["sparse"]), legacy("lookup_table_v2", table="W", ignore=_TABLE_SETTINGS))
def embedding(b: Builder, ids: Value, table: Value, *, padding_idx: int = -1) -> Value:
    """The id `padding_idx` gives zeros, whatever the table holds."""
    ids = as_index(b, ids)
    rows = b.gather(table, ids)
    if padding_idx == -1 or (table.constant is not None and not table.constant[padding_idx : padding_idx + 1].any()):
        return rows
    return b.where(b.equal(ids, padding_idx)[..., None], 0, rows)


@handler(pir("pd_op.lookup_table", ignore=_TABLE_SETTINGS), legacy("lookup_table", table="W", ignore=_TABLE_SETTINGS))
def lookup_table(b: Builder, table: Value, ids: Value, *, padding_idx: int = -1) -> Value:
    return embedding(b, b.squeeze(ids, [-1]), table, padding_idx=padding_idx)


# An id that is out of range gives a row of zeros, where Paddle either does the same or stops.
@handler("pd_op.one_hot", legacy("one_hot_v2", depth=("depth_tensor", "depth"), ignore=["allow_out_of_range"]))
def one_hot(b: Builder, x: Value, depth: Size, *, dtype: PaddleDType = FLOAT32) -> Value:
    return b.create_cast(b.equal(x[..., None], b.arange(depth, dtype=x.dtype)), dtype)


@handler(legacy("one_hot", depth=("depth_tensor", "depth"), ignore=["allow_out_of_range"]))
def one_hot_of_column(b: Builder, x: Value, depth: Size, *, dtype: PaddleDType = FLOAT32) -> Value:
    sizes.agree(x.shape[-1], 1, "the last size of the ids and 1")
    return b.create_cast(b.equal(x, b.arange(depth, dtype=x.dtype)), dtype)


@handler("pd_op.shard_index", legacy("shard_index"))
def shard_index(b: Builder, x: Value, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Value:
    size = sizes.ceil_divide(index_num, nshards)
    return b.where(b.equal(x / size, shard_id), x - shard_id * size, ignore_value)
