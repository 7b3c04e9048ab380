"""Loads a user's .cu file and calls its C entry points through ctypes, which needs no binding to compile."""

import ctypes
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.building.cache import Recipe, installed_architectures, load_library
from workbench.building.sources import read_source, with_dependencies
from workbench.emulating.cuda import emulated_recipe, stage
from workbench.errors import BuildFailure, EnvironmentFailure
from workbench.kernels.files.c_contract import Signature, check_contract, symbols
from workbench.kernels.kernel import Function, Kernel, Misbehaviour
from workbench.ops import BUILT_IN_OPS
from workbench.ops.description import Op
from workbench.ops.inputs import Inputs
from workbench.ops.tensors import DTYPES

EMULATED_STREAM = 0x57  # emulator::caller_stream

_BEYOND_THE_EMULATOR = re.compile(r"\basm\b|cooperative_groups|cluster|\b(cub|thrust|nvcuda|cuda)::|<(cub|cuda)/")
# torch switches these off for its own half types. A file that was written for plain nvcc expects them.
_HALF_OPERATORS = ["HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS"]


def gpu_recipe(path: Path, architectures: tuple[str, ...]) -> Recipe:
    files = with_dependencies(path)
    flags = ["-O3", "-lineinfo", "-Ibeside", *(f"-U__CUDA_NO_{name}__" for name in _HALF_OPERATORS)]
    return Recipe("file", files, lambda folder: stage(files, [path], folder, False), architectures, cuda_cflags=flags)


def nvcc_builds(path: Path) -> bool:
    """False if no nvcc here can build even an empty file. If it rejects this one alone, that is raised."""
    try:
        load_library(gpu_recipe(path, ("90",)))
    except EnvironmentFailure:
        return False
    except BuildFailure:
        try:
            load_library(Recipe("empty", [], _empty_source, ("90",)))
        except (BuildFailure, EnvironmentFailure):
            return False
        raise
    return True


def _empty_source(folder: Path) -> list[Path]:
    (folder / "empty.cu").touch()
    return [folder / "empty.cu"]


def _build_emulated(path: Path) -> Path:
    """Where g++ fails, the fault is the file's only if nvcc would have failed too."""
    files = with_dependencies(path)
    try:
        return load_library(emulated_recipe("file_emulated", files, [path]))
    except BuildFailure as failure:
        if not nvcc_builds(path) and not any(_BEYOND_THE_EMULATOR.search(read_source(file)) for file in files):
            raise
        missing = re.search(r"undefined reference to .(\w+)", str(failure))
        reason = f"{missing[1]} is not emulated" if missing else str(failure).partition("\n")[0]
        raise NotImplementedError(f"it needs a GPU, as the emulator cannot build it: {reason}") from None


def _raise_any_error(library: ctypes.CDLL, on_gpu: bool) -> None:
    if on_gpu:
        if code := library.cudaGetLastError():
            raise RuntimeError(f"CUDA error: {library.cudaGetErrorString(code).decode()}")
    elif fault := library.emulator_finish().decode():
        kind, _, detail = fault.partition(": ")  # as cuda/host/runtime.h reports them
        if kind == "stream":
            raise Misbehaviour(detail)
        raise NotImplementedError(fault) if kind == "unsupported" else RuntimeError(f"CUDA error, emulated: {fault}")


def entry_point(library: ctypes.CDLL, op: Op, dtype: torch.dtype) -> Any:
    for symbol in symbols(op, dtype):
        if hasattr(library, symbol):
            return library[symbol]
    raise NotImplementedError(f"it does not export {symbols(op, dtype)[0]}")


def _specialize(library: ctypes.CDLL, op: Op, inputs: Inputs) -> Function:
    entry, signature, device = entry_point(library, op, inputs.dtype), Signature.of(op, inputs), inputs.device

    def call(*values: Any) -> Tensor | list[Tensor]:
        if any(getattr(value, "requires_grad", False) for value in values):
            raise NotImplementedError("a .cu file enters the forward op alone")
        dense = [value.contiguous() if isinstance(value, Tensor) else value for value in values]
        outputs = [torch.empty(each.shape, dtype=each.dtype, device=device) for each in signature.outputs]
        stream = torch.cuda.current_stream().cuda_stream if device.type == "cuda" else EMULATED_STREAM
        entry(*signature.arguments(dense, outputs, Tensor.data_ptr, stream))
        _raise_any_error(library, device.type == "cuda")
        return outputs if len(outputs) > 1 else outputs[0]

    return call


def load(path: Path, op: Op, on_gpu: bool) -> Kernel:
    check_contract(path, op)  # first, as torch's headers would keep nvcc busy for minutes
    built = load_library(gpu_recipe(path, installed_architectures())) if on_gpu else _build_emulated(path)
    library = ctypes.CDLL(str(built))
    # A file for another of the built-in ops is not at fault. It has nothing to enter in this run.
    names = [op.name, "kernel", *(BUILT_IN_OPS if op.name in BUILT_IN_OPS else ())]
    if not any(hasattr(library, f"{name}_{dtype}") for name in names for dtype in DTYPES):
        wanted = ", ".join(symbols(op, dtype)[0] for dtype in DTYPES.values())
        raise BuildFailure(f'{path.name} exports none of {wanted}; is extern "C" missing?')
    (library.cudaGetErrorString if on_gpu else library.emulator_finish).restype = ctypes.c_char_p
    return Kernel({}, specialize=lambda inputs: _specialize(library, op, inputs))
