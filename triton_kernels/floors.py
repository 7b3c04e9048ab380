"""The least that a kernel can do with a tensor's bytes: read them, or copy them. The bench times these as floors."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_WARPS = 8
_THREADS = tl.constexpr(32 * _WARPS)
_WORDS = tl.constexpr(4)  # of 32 bits, in a pack


@triton.jit
def floor_kernel(x, y, packs, COPIES: tl.constexpr):
    """Each thread takes two packs."""
    thread = tl.arange(0, _THREADS)[:, None]
    pack = tl.program_id(0).to(tl.int64) * (2 * _THREADS) + thread
    first = pack * _WORDS + tl.arange(0, _WORDS)[None, :]
    second = first + _THREADS * _WORDS
    these, those = tl.load(x + first, pack < packs), tl.load(x + second, pack + _THREADS < packs)
    if COPIES:
        tl.store(y + first, these, pack < packs)
        tl.store(y + second, those, pack + _THREADS < packs)
    else:
        # A load whose value is never used would be dropped. This uses them all, and next to never stores.
        mixed = tl.sum(these ^ those, axis=1, keep_dims=True)
        tl.store(y + thread, mixed, mixed == 0x5EED5EED)


def _launch(x: Tensor, y: Tensor, copies: bool) -> None:
    """It leaves out whatever follows the last whole pack."""
    packs = x.nbytes // 16
    words = x.view(-1)[: packs * 16 // x.element_size()].view(torch.int32)
    floor_kernel[(packs // (2 * _THREADS.value) + 1,)](words, y, packs, copies, num_warps=_WARPS)


def read(x: Tensor) -> Tensor:
    rarely_written = x.new_empty(_THREADS.value, dtype=torch.int32)
    _launch(x, rarely_written, copies=False)
    return rarely_written


def copy(x: Tensor) -> Tensor:
    y = x.new_empty(x.nbytes // 4 + 1, dtype=torch.int32)
    _launch(x, y, copies=True)
    return y
