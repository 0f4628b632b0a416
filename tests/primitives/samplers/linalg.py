from canon.primitives.linalg import Gemm, MatMul
from tests.support.sampling import FLOATS, sampler


@sampler(MatMul)
def matmul(draw, _):
    dtype, batch, (m, k, n) = draw.choice((*FLOATS, "int32", "int64")), draw.shape(0, 2), draw.shape(3, 3)
    left = draw.choice([(k,), (m, k), (*batch, m, k)])
    right = draw.choice([(k,), (k, n), (*draw.broadcastable(batch), k, n)])
    return MatMul(), draw.array(left, dtype), draw.array(right, dtype)


@sampler(Gemm)
def gemm(draw, _):
    dtype, (m, k, n) = draw.choice(FLOATS), draw.shape(3, 3)
    alpha, beta = draw.choice([1.0, 0.1]), draw.choice([1.0, -0.5])
    op = Gemm(transpose_x=draw.flag(), transpose_y=draw.flag(), alpha=alpha, beta=beta)
    shapes = [(k, m) if op.transpose_x else (m, k), (n, k) if op.transpose_y else (k, n), draw.broadcastable((m, n))]
    return op, *(draw.array(shape, dtype) for shape in shapes[: draw.integer(2, 3)])
