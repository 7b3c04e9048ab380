"""c = a @ b, with a of m x k and b of k x n.

A program owns a tile of c and walks along k. Triton stages the tiles in shared memory, and gives 16-bit products to
the tensor cores.
"""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def matmul_kernel(a, b, c, m, n, k, TILE: tl.constexpr, STEP: tl.constexpr):
    across = tl.cdiv(n, TILE)
    rows = (tl.program_id(0) // across).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(0) % across * TILE + tl.arange(0, TILE)[None, :]

    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, STEP):
        steps = start + tl.arange(0, STEP).to(tl.int64)
        a_tile = tl.load(a + rows * k + steps[None, :], mask=(rows < m) & (steps[None, :] < k), other=0.0)
        b_tile = tl.load(b + steps[:, None] * n + columns, mask=(steps[:, None] < k) & (columns < n), other=0.0)
        sums = tl.dot(a_tile, b_tile, sums, input_precision="ieee")  # fp32 would otherwise be cut to TF32

    tl.store(c + rows * n + columns, sums, mask=(rows < m) & (columns < n))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty((m, n))
    tile, step = (128, 64) if a.element_size() == 2 else (64, 32)
    matmul_kernel[(triton.cdiv(m, tile) * triton.cdiv(n, tile),)](a, b, c, m, n, k, tile, step)
    return c
