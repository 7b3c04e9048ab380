"""Turns an entry of the registry into a kernel that can be called."""

from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from workbench.emulating.cuda import interleaved_schedule, reversed_schedule
from workbench.kernels import reference
from workbench.kernels.files import cuda, python
from workbench.kernels.kernel import Kernel
from workbench.kernels.public import loading_a_peer
from workbench.kernels.registry import Entry, Origin
from workbench.ops.description import Op


def built_in_kernels(library: str) -> ModuleType:
    """A built-in op's entries.py. kernels/rms_norm/entries.py shows what each has."""
    return import_module(f"workbench.kernels.{library}.entries")


def load_kernel(entry: Entry, op: Op, on_gpu: bool) -> Kernel:
    """Builds or imports it."""
    op = op.forward
    if entry.origin == Origin.FILE:
        path = Path(entry.path).resolve()
        kernel = (
            cuda.load(path, entry.function, entry.flags, op, on_gpu)
            if entry.is_cuda
            else python.load(path, entry.function, entry.key, op, on_gpu)
        )
    elif entry.library:
        kernel = Kernel({op.name: built_in_kernels(entry.library).load(entry, op, on_gpu)})
    elif entry.origin == Origin.PEER:
        with loading_a_peer(on_gpu):
            kernel = reference.load(op, compiled=True)
    else:
        kernel = reference.load(op, compiled=False)
    if entry.is_cuda and not on_gpu:
        return replace(kernel, schedules=(nullcontext, reversed_schedule), interleaved=interleaved_schedule)
    return kernel
