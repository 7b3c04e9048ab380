"""Lists the grids of Triton's launches in place of running them, and holds each to CUDA's limits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

Grid = tuple[int, ...]
_LIMITS = (2**31 - 1, 65535, 65535)
_listings: list[list[Grid]] = []


def is_listed(grid: Sequence[int]) -> bool:
    """Whether the launch has been listed, and so is not to be run."""
    if any(size > limit for size, limit in zip(grid, _LIMITS, strict=False)):
        raise RuntimeError(f"CUDA error, emulated: the grid {tuple(grid)} is outside CUDA's limits of {_LIMITS}")
    for listing in _listings:
        listing.append(tuple(map(int, grid)))
    return bool(_listings)


@contextmanager
def listing_grids() -> Iterator[list[Grid]]:
    _listings.append([])
    try:
        yield _listings[-1]
    finally:
        _listings.pop()
