"""Our CUDA kernels as a torch extension: built by nvcc for GPU tensors, and by g++ for CPU tensors."""

import functools
from pathlib import Path
from typing import Any

import torch

from workbench.kernels.build import Recipe, installed_architectures, load_library
from workbench.kernels.emulation import emulated_recipe
from workbench.kernels.sources import cuda_sources


def _units() -> list[Path]:
    return [path for path in cuda_sources() if path.suffix in (".cu", ".cpp")]


def gpu_recipe(architectures: tuple[str, ...]) -> Recipe:
    return Recipe("rmsnorm", cuda_sources(), lambda _: _units(), architectures, ["-O2"], ["-O3"])


@functools.cache
def extension(on_gpu: bool) -> Any:
    """The namespace of the ops that cuda/binding.cpp defines."""
    if on_gpu:
        load_library(gpu_recipe(installed_architectures()))
        return torch.ops.workbench_cuda
    load_library(emulated_recipe("rmsnorm_emulated", cuda_sources(), _units()))
    return torch.ops.workbench_emulated
