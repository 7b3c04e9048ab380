"""Kernels that are loaded with no op named, and so have both of RMSNorm's functions."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.building import extension as extensions
from workbench.building import projects, staging
from workbench.building.cache import Recipe
from workbench.emulating.rewriting import rewrite
from workbench.kernels import loader
from workbench.kernels.files import c_contract, cuda, python
from workbench.kernels.kernel import Kernel
from workbench.kernels.registry import Entry
from workbench.ops import find_op
from workbench.ops.description import Op
from workbench.ops.outline import Options
from workbench.ops.shape import Shape
from workbench.ops.tensors import DTYPES
from workbench.runs.case import Case
from workbench.runs.records import Machine
from workbench.workers.machine import require_fit

EMULATED_STREAM = 0x57
ENTRY_POINTS = {dtype: f"rms_norm_{name}" for name, dtype in DTYPES.items()}
gpu_recipe, extension = partial(extensions.gpu_recipe, "rms_norm"), partial(extensions.extension, "rms_norm")


def _call_c(kernel: Kernel, op: Op, x: Tensor, weight: Tensor, eps: float) -> Any:
    inputs = op.named([x, weight, float(eps)], Shape(x.shape), x.dtype, x.device)
    return kernel.function_for(op, inputs)(x, weight, float(eps))


def _with_both_functions(load: Callable[[Op], Kernel], rounding: str = "once") -> Kernel:
    norm, add = (find_op(label, Options(rounding=rounding)) for label in ("forward", "add"))
    kernel = load(norm)
    if kernel.specialize:
        return replace(kernel, functions={"rms_norm": partial(_call_c, kernel, norm)}, specialize=None)
    with suppress(NotImplementedError):
        kernel = replace(kernel, functions={**kernel.functions, **load(add).functions})
    return kernel


def load_kernel(entry: Entry, on_gpu: bool, rounding: str = "once") -> Kernel:
    return _with_both_functions(lambda op: loader.load_kernel(entry, op, on_gpu), rounding)


def load_python_file(path: Path, key: str | None, on_gpu: bool) -> Kernel:
    return _with_both_functions(lambda op: python.load(path, "", key, op, on_gpu))


def load_cuda_file(path: Path, on_gpu: bool) -> Kernel:
    return _with_both_functions(lambda op: cuda.load(path, "", (), op, on_gpu))


def file_recipe(path: Path, architectures: tuple[str, ...]) -> Recipe:
    return projects.gpu_recipe(projects.Project((path,)), architectures)


def stage(files: Sequence[Path], units: Sequence[Path], folder: Path, emulated: bool) -> list[Path]:
    staging.copy_sources(files, (), folder, rewrite if emulated else str)
    return staging.write_units(units, folder, emulated)


def check_contract(path: Path) -> None:
    c_contract.check_contract(path, find_op("forward"))


def entry_points(library: ctypes.CDLL) -> dict[torch.dtype, Any]:
    entries = {dtype: getattr(library, name) for dtype, name in ENTRY_POINTS.items() if hasattr(library, name)}
    for entry in entries.values():
        entry.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_int64, ctypes.c_float, ctypes.c_void_p]
        entry.restype = None
    return entries


def check_fit(op: str, cases: Sequence[Case], machines: Sequence[Machine], limit: int | None, as_typed: bool) -> None:
    for case in (case for case in cases if case.shape):
        for machine in machines:
            require_fit(find_op(op, case.options), case, machine, limit, as_typed)
