"""Loads a user's .cu file and calls its C entry points through ctypes, which needs no binding to compile."""

import ctypes
import functools
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.building.cache import Recipe, installed_architectures, load_library
from workbench.building.sources import read_source, with_dependencies
from workbench.emulating.cuda import emulated_recipe, stage, without_comments
from workbench.errors import BuildFailure, EnvironmentFailure
from workbench.kernels.kernel import Kernel, Misbehaviour

ENTRY_POINTS = {torch.float32: "rms_norm_fp32", torch.bfloat16: "rms_norm_bf16", torch.float16: "rms_norm_fp16"}
EMULATED_STREAM = 0x57  # emulator::caller_stream

_BEYOND_THE_EMULATOR = re.compile(r"\basm\b|cooperative_groups|cluster|\b(cub|thrust|nvcuda|cuda)::|<(cub|cuda)/")
# torch switches these off for its own half types. A file that was written for plain nvcc expects them.
_HALF_OPERATORS = ["HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS"]


def gpu_recipe(path: Path, architectures: tuple[str, ...]) -> Recipe:
    files = with_dependencies(path)
    flags = ["-O3", "-lineinfo", "-Ibeside", *(f"-U__CUDA_NO_{name}__" for name in _HALF_OPERATORS)]
    return Recipe("file", files, lambda folder: stage(files, [path], folder, False), architectures, cuda_cflags=flags)


def check_contract(path: Path) -> None:
    """C linkage has no types, so a wrong signature would be called all the same. One made by a macro is not seen."""
    source = without_comments(read_source(path))
    if re.search(r"#\s*include\s*.torch/extension\.h", source):
        raise BuildFailure(
            f"{path.name} includes torch/extension.h; remove that, or load the extension from a .py file"
        )
    for name, listed in re.findall(rf"\b({'|'.join(ENTRY_POINTS.values())})\s*\(([^()]*)\)\s*\{{", source):
        kinds = " ".join(
            "*" if "*" in p else "".join(re.findall(r"\b(float|double)\b", p)) or "n" for p in listed.split(",")
        )
        if kinds not in ("* * * n n float n", "* * * n n float *"):
            wanted = "const T* x, const T* weight, T* y, int64_t rows, int64_t width, float eps, cudaStream_t stream"
            raise BuildFailure(f"{name} in {path.name} takes ({' '.join(listed.split())}), but must take ({wanted})")


def nvcc_builds(path: Path) -> bool:
    """False if no nvcc here can build even an empty file. If it rejects this one alone, that is raised."""
    check_contract(path)  # first, as torch's headers would keep nvcc busy for minutes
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
        kinds = {"stream": Misbehaviour, "unsupported": NotImplementedError}
        kind = kinds.get(fault.partition(":")[0])
        raise kind(fault) if kind else RuntimeError(f"CUDA error, emulated: {fault}")


def _call(library: ctypes.CDLL, entries: dict[torch.dtype, Any], x: Tensor, weight: Tensor, eps: float) -> Tensor:
    if x.dtype not in entries:
        missing = [name for dtype, name in ENTRY_POINTS.items() if dtype not in entries]
        raise NotImplementedError(f"it does not export {' or '.join(missing)}")
    if x.requires_grad:
        raise NotImplementedError("a .cu file enters the forward op alone")
    x, width = x.contiguous(), x.shape[-1]
    y = torch.empty_like(x)
    stream = torch.cuda.current_stream().cuda_stream if x.is_cuda else EMULATED_STREAM
    entries[x.dtype](x.data_ptr(), weight.data_ptr(), y.data_ptr(), x.numel() // width, width, eps, stream)
    _raise_any_error(library, x.is_cuda)
    return y


def entry_points(library: ctypes.CDLL) -> dict[torch.dtype, Any]:
    entries = {dtype: getattr(library, name) for dtype, name in ENTRY_POINTS.items() if hasattr(library, name)}
    for entry in entries.values():
        entry.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_int64, ctypes.c_float, ctypes.c_void_p]
        entry.restype = None
    return entries


def load(path: Path, on_gpu: bool) -> Kernel:
    check_contract(path)
    built = load_library(gpu_recipe(path, installed_architectures())) if on_gpu else _build_emulated(path)
    library = ctypes.CDLL(str(built))
    entries = entry_points(library)
    if not entries:
        raise BuildFailure(f'{path.name} exports none of {", ".join(ENTRY_POINTS.values())}; is extern "C" missing?')
    (library.cudaGetErrorString if on_gpu else library.emulator_finish).restype = ctypes.c_char_p
    return Kernel({"rms_norm": functools.partial(_call, library, entries)})
