"""The launches of CUDA sources: built by nvcc as usual, but linked to cuda/recorder/ in place of a GPU."""

import ctypes
from dataclasses import replace
from pathlib import Path

import torch

from workbench.building import extension
from workbench.building.cache import Recipe, load_library
from workbench.building.sources import CUDA
from workbench.explaining.facts import Launch, Question
from workbench.explaining.machine_code import ptx_of, read_code
from workbench.kernels import cuda_file
from workbench.kernels.registry import Entry
from workbench.ops.op import DTYPES
from workbench.timing.launches import short_name

_RUNTIME, _ENTRY = CUDA / "recorder" / "runtime.cpp", CUDA / "rms_norm" / "recorded.cpp"
_SOMEWHERE = 1 << 20  # an aligned address that nothing reads


def _recording(recipe: Recipe, *more: Path) -> Recipe:
    return replace(
        recipe,
        name=f"{recipe.name}_recorded",
        inputs=[*recipe.inputs, *more],
        sources=lambda folder: [*recipe.sources(folder), *more],
        ldflags=["-Wl,-Bsymbolic"],  # so that our runtime is called, though torch has loaded NVIDIA's
        keeps_ptx=True,
    )


def _record_ours(entry: Entry, question: Question) -> Path:
    target, shape, backward = question.target, question.shape, question.op == "backward"
    unit = "backward" if backward else entry.strategy
    recipe = replace(
        extension.gpu_recipe("rms_norm", (target.architecture,)),
        name=unit,
        sources=lambda _: sorted(CUDA.glob(f"rms_norm/{unit}*.cu")),
    )
    binary = load_library(_recording(recipe, _RUNTIME, _ENTRY))
    ctypes.CDLL(str(binary)).launch_on_nothing(
        *(backward, question.op == "add", entry.strategy == "two_stage", list(DTYPES).index(question.dtype)),
        *(shape.rows, shape.width, target.multiprocessors, target.shared_bytes, int(target.architecture) >= 90),
    )
    return binary


def _record_file(entry: Entry, question: Question) -> Path:
    if question.op != "forward":
        raise NotImplementedError("a .cu file enters the forward op alone")
    cuda_file.check_contract(Path(entry.path))
    recipe = cuda_file.gpu_recipe(Path(entry.path).resolve(), (question.target.architecture,))
    binary = load_library(_recording(recipe, _RUNTIME))
    library, dtype = ctypes.CDLL(str(binary)), DTYPES[question.dtype]
    if dtype not in (functions := cuda_file.entry_points(library)):
        raise NotImplementedError(f"it does not export {cuda_file.ENTRY_POINTS[dtype]}; choose another --dtype")
    library.assume_multiprocessors(question.target.multiprocessors)
    functions[dtype](_SOMEWHERE, _SOMEWHERE, _SOMEWHERE, question.shape.rows, question.shape.width, 1e-6, None)
    return binary


def cuda_launches(entry: Entry, question: Question) -> list[Launch]:
    binary = (_record_file if entry.path else _record_ours)(entry, question)
    recorded = ctypes.CDLL(str(binary)).recorded_launches
    recorded.restype = ctypes.c_char_p
    launches = []
    for symbol, *words in map(str.split, recorded().decode().splitlines()):
        *sizes, shared_bytes, cluster = map(int, words)
        name = short_name(torch._C._demangle(symbol)).removeprefix("workbench::")
        code = read_code(binary, symbol, ptx_of(binary, symbol))
        launches.append(Launch(name, tuple(sizes[:3]), tuple(sizes[3:]), cluster, shared_bytes, code))
    return launches
