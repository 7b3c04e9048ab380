"""Turns an entry of the registry into a kernel that can be called."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import torch

from workbench.emulating.cuda import interleaved_schedule, on_default_stream, reversed_schedule
from workbench.kernels import reference
from workbench.kernels.files import cuda, python
from workbench.kernels.kernel import Kernel
from workbench.kernels.public import loading_a_peer
from workbench.kernels.registry import Entry, Origin, has_own_cuda
from workbench.ops.description import Op


def built_in_kernels(library: str) -> ModuleType:
    """A built-in op's entries.py. kernels/rms_norm/entries.py shows what each has."""
    return import_module(f"workbench.kernels.{library}.entries")


@contextmanager
def on_the_default_stream() -> Iterator[None]:
    """After what the current stream has been given, such as the making of the inputs, and before what it gets next."""
    own, default = torch.cuda.current_stream(), torch.cuda.default_stream()
    default.wait_stream(own)
    with torch.cuda.stream(default):
        yield
    own.wait_stream(default)


def _load_file(entry: Entry, op: Op, on_gpu: bool) -> Kernel:
    path = Path(entry.path)
    if entry.is_cuda:
        kernel = cuda.load(path, entry.function, entry.flags, op, on_gpu, bool(entry.conventions.mutates))
        kernel = replace(kernel, conventions=entry.conventions)
    else:
        kernel = python.load(path, entry.function, entry.key, op, on_gpu, entry.flags, entry.conventions)
    return replace(kernel, is_users=True, on_default_stream=on_the_default_stream if on_gpu else on_default_stream)


def load_kernel(entry: Entry, op: Op, on_gpu: bool) -> Kernel:
    """Builds or imports it."""
    op = op.forward
    if entry.origin == Origin.FILE:
        kernel = _load_file(entry.located(), op, on_gpu)
    elif entry.library:
        kernel = Kernel({op.name: built_in_kernels(entry.library).load(entry, op, on_gpu)})
    elif entry.origin == Origin.PEER:
        with loading_a_peer(on_gpu):
            kernel = reference.load(op, compiled=True)
    else:
        kernel = reference.load(op, compiled=False)
    if not on_gpu and (entry.is_cuda or has_own_cuda(entry)):
        return replace(kernel, schedules=(nullcontext, reversed_schedule), interleaved=interleaved_schedule)
    return kernel
