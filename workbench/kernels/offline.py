"""Compiles Triton kernels for a named architecture without launching them, which needs no GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from triton.backends.compiler import GPUTarget
from triton.runtime import jit
from triton.runtime.autotuner import Autotuner


@dataclass(frozen=True)
class TritonLaunch:
    kernel: Any  # Triton's CompiledKernel
    grid: tuple[int, ...]


@contextmanager
def compiling(architecture: str) -> Iterator[list[TritonLaunch]]:
    """Within the block, a launch only compiles its kernel and joins the list. Meta tensors will do as arguments."""
    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{architecture}",  # Triton caches by device
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", int(architecture), 32),
    )
    launches, run = [], jit.JITFunction.run

    def compile_only(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        kernel = run(function, *args, grid=grid, warmup=True, **kwargs)
        named = dict(zip(function.arg_names, args, strict=False)) | kwargs
        launches.append(TritonLaunch(kernel, tuple(grid(named) if callable(grid) else grid)))

    with (
        patch.object(jit, "driver", SimpleNamespace(active=driver)),
        patch.object(jit.JITFunction, "run", compile_only),
        patch.object(Autotuner, "_bench", lambda *_, **__: [0.0] * 3),  # with nothing to time, take the first config
    ):
        yield launches
