"""Each built-in op's CUDA kernels as a torch extension: built by nvcc for GPU tensors, and by g++ for CPU tensors.

`library` is the name of the op's folder under cuda/.
"""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from workbench.building.cache import Recipe, installed_architectures, load_library
from workbench.building.sources import cuda_sources
from workbench.emulating import cuda as emulator
from workbench.emulating.recipes import emulated_recipe


def _units(library: str) -> list[Path]:
    return [path for path in cuda_sources(library) if path.suffix == ".cu" or path.name == "binding.cpp"]


def gpu_recipe(library: str, architectures: tuple[str, ...]) -> Recipe:
    sources = cuda_sources(library)
    return Recipe(library, sources, lambda _: _units(library), architectures, ["-O2"], ["-O3"], binds_late=True)


@functools.cache
def extension(library: str, on_gpu: bool) -> Any:
    """The namespace of the operators that the folder's binding.cpp adds."""
    if on_gpu:
        load_library(gpu_recipe(library, installed_architectures()))
        return torch.ops.workbench_cuda
    units = [path for path in _units(library) if path.parent.name == library]  # common/device.cu asks the driver
    recipe = emulated_recipe(f"{library}_emulated", cuda_sources(library), units)
    emulator.attach(load_library(replace(recipe, binds_late=True)))
    return torch.ops.workbench_emulated


def direct_function(library: str, name: str, on_gpu: bool) -> Callable[..., Any]:
    """What the operator of that name runs, without the dispatcher: see cuda/common/python.h."""
    make = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., Any] = make(getattr(extension(library, on_gpu), f"{name}_method")(), None, None)
    return function
