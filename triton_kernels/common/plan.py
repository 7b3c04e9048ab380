"""From run-time facts to a launch: the tile, the warps and the shared arguments. Compare cuda/common/plan.cuh."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.devices import Device, device_of

# Triton compiles a kernel again for each integer that is 1 or a multiple of 16, unless told not to.
SIZES = ["rows", "width", "packs", "chunks", "sets"]


def power_of_two(at_least: int) -> int:
    return 1 << max(0, at_least - 1).bit_length()


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def new_like(x: Tensor) -> Tensor:
    """It takes the host half as long as `x.new_empty(x.shape)`."""
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def count_multiprocessors(x: Tensor) -> int:
    return device_of(x).multiprocessors


@dataclass(frozen=True)
class Columns:
    """The cut of a row into a body of whole packs and its edges."""

    width: int
    size: int  # elements in a pack

    @property
    def ragged(self) -> bool:
        return self.width % self.size != 0

    @property
    def packs(self) -> int:
        """A ragged row leaves out one whole pack, which makes room for any head."""
        return max(0, self.width // self.size - self.ragged)


def cut_columns(x: Tensor) -> Columns:
    return Columns(x.shape[-1], 16 // x.element_size())


@dataclass(frozen=True)
class Plan:
    """A tile of `rows` rows by `packs` packs, both powers of two, and the warps that share it."""

    columns: Columns
    packs: int
    rows: int
    warps: int

    @property
    def chunks(self) -> int:
        return max(1, ceil_div(self.columns.packs, self.packs))

    @property
    def elements_per_thread(self) -> int:
        return self.rows * self.packs * self.columns.size // (32 * self.warps)

    def sets(self, rows: int) -> int:
        """How many sets of rows take_rows must hand out to cover `rows` rows."""
        apart = self.columns.size if self.columns.ragged else 1
        return min(rows, ceil_div(rows, self.rows * apart) * apart)

    def geometry(self, x: Tensor) -> dict[str, Any]:
        """The arguments from which every kernel finds its tiles."""
        width, size = self.columns.width, self.columns.size
        layout, aligned = row_layout(x, size)
        return {
            "layout": layout,
            "rows": x.numel() // width,
            "width": width,
            "packs": self.columns.packs,
            "chunks": self.chunks,
            "ROWS": self.rows,
            "BLOCK": self.packs * size,
            "SIZE": size,
            "RAGGED": self.columns.ragged,
            "ALIGNED": aligned,
            "num_warps": self.warps,
        }

    def constants(self, weight: Tensor | None, eps: float, weight_offset: float) -> dict[str, Any]:
        """Those of a norm."""
        offset = 1.0 if weight is None else weight_offset
        return {"inverse_width": 1.0 / self.columns.width, "eps": eps, "WEIGHT_OFFSET": offset}

    def arguments(self, x: Tensor, weight: Tensor | None, eps: float, weight_offset: float) -> dict[str, Any]:
        return {"x": x, "weight": weight, **self.geometry(x), **self.constants(weight, eps, weight_offset)}


def make_plan(columns: Columns, packs_in_thread: int, max_packs: int, max_warps: int = 32) -> Plan:
    """Only a single warp is given several rows. Several warps would pass their sums through shared memory."""
    packs, packs_in_warp = min(power_of_two(columns.packs), max_packs), 32 * packs_in_thread
    if packs <= packs_in_warp:
        return Plan(columns, packs, packs_in_warp // packs, 1)
    return Plan(columns, packs, 1, min(packs // packs_in_warp, max_warps))


def fit_stages(plan: Plan, wanted: int, tensors: int, floats: int, device: Device) -> int:
    """As many of the wanted pipeline stages as shared memory holds, if a loop loads these for each row of its tile.

    Triton keeps the loads of all stages but one there. It takes up to a tile more to move values between threads.
    """
    packs = plan.packs + 2 * plan.columns.ragged  # the edges have a tile of their own
    stage_bytes = plan.rows * (tensors * packs * 16 + floats * 4)
    spare_bytes = device.shared_bytes - plan.rows * plan.packs * 16
    return min(wanted, 1 + max(0, spare_bytes) // stage_bytes)


class Strided(NamedTuple):
    """Rows that one stride reaches."""

    stride: int


class Nested(NamedTuple):
    """Rows in up to three leading dimensions."""

    inner_size: int
    middle_size: int
    inner_stride: int
    middle_stride: int
    outer_stride: int


def row_layout(x: Tensor, size: int) -> tuple[Strided | Nested | None, bool]:
    """Where the rows of x lie (None if contiguous), and whether they are aligned as the output's are."""
    if x.is_contiguous():
        return None, True
    if x.dim() == 2:
        return Strided(x.stride(0)), (x.stride(0) - x.shape[1]) % size == 0
    _, middle, inner, width = (1, *x.shape)[-4:]
    outer_stride, middle_stride, inner_stride, _ = (0, *x.stride())[-4:]
    aligned = (width | inner_stride | middle_stride | outer_stride) % size == 0
    return Nested(inner, middle, inner_stride, middle_stride, outer_stride), aligned
