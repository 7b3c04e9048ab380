"""The card's peak rate of arithmetic, measured as the floor is: by timing a library at its best."""

import functools

import torch

from workbench.overrides import overridden

_SIZES, _ROUNDS, _CALLS = (4096, 8192), 4, 3


@functools.cache
def peak_rate(dtype: torch.dtype, tf32: bool) -> float:
    """Operations a second in cuBLAS's fastest large product of random values. Zeros would flatter it."""
    rates: list[float] = []
    with overridden(torch.backends.cuda.matmul, "allow_tf32", tf32):
        for size in _SIZES:
            a, b = torch.randn(2, size, size, dtype=dtype, device="cuda")
            for _ in range(_ROUNDS):
                start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
                a @ b.T  # so that the host is ahead when the clock starts
                start.record()
                for _ in range(_CALLS):
                    a @ b.T
                end.record()
                end.synchronize()
                rates.append(2e3 * _CALLS * size**3 / start.elapsed_time(end))
    return max(rates)
