"""Describes the machine that kernels run on, and works out whether a case fits in it."""

import platform
from contextlib import suppress
from importlib import metadata

import psutil
import torch

from workbench.building.toolchain import find_nvcc
from workbench.errors import UsageError
from workbench.ops.op import Op
from workbench.ops.shapes import FIXTURE_ROWS, ITEM_BYTES
from workbench.runs.plan import Case, emulated_shape
from workbench.runs.records import Machine
from workbench.timing.clocks import driver_version
from workbench.timing.ring import MAX_SHIFT, plan_ring

_PACKAGES = ("triton", "liger-kernel", "nvidia-cudnn-frontend")


def describe_machine() -> Machine:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    if not torch.cuda.is_available():
        return Machine(None, psutil.virtual_memory().total, 0, versions)
    nvcc, card = find_nvcc(), torch.cuda.get_device_properties()
    versions |= {"nvcc": nvcc.version if nvcc else "none", "driver": driver_version()}
    return Machine(card.name, card.total_memory, card.L2_cache_size, versions)


def bytes_needed(op: Op, case: Case, machine: Machine) -> int:
    """An upper estimate of the memory that a case takes on its device."""
    item, width = ITEM_BYTES[case.dtype], case.shape.width
    shape = case.shape if machine.card else emulated_shape(case)
    rows = 14 * FIXTURE_ROWS if case.is_preliminary else shape.rows  # all of a width's fixtures are held at once
    # The validator holds up to six copies of each tensor, and FP64 values and bounds.
    needed = rows * width * (6 * op.activations * item + 16)
    if case.timed and machine.card:
        call_bytes = op.activations * rows * width * item
        needed += plan_ring(call_bytes, machine.l2_bytes).slots * call_bytes + 5 * MAX_SHIFT
    return needed


def _size(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:.3g} MiB"


def require_fit(op: Op, case: Case, machine: Machine, max_memory: int | None, as_typed: bool) -> None:
    """A shape that was typed must fit whole, also where emulation would leave out most of its rows."""
    whole = op.activations * case.shape.rows * case.shape.width * ITEM_BYTES[case.dtype]
    needed = max(bytes_needed(op, case, machine), whole if as_typed else 0)
    if max_memory is not None and needed > max_memory:
        raise UsageError(f"{case} needs about {_size(needed)} of memory, but --max-memory is {_size(max_memory)}")
    if needed > machine.memory_bytes:
        owner = machine.card or "this machine"
        raise UsageError(f"{case} needs about {_size(needed)} of memory, but {owner} has {_size(machine.memory_bytes)}")
