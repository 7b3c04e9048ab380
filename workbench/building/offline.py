"""Lists the launches of Triton kernels, which can also be compiled for a named architecture with no GPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.runtime import jit
from triton.runtime.autotuner import Autotuner

from workbench.overrides import overridden


@dataclass(frozen=True)
class TritonLaunch:
    kernel: Any  # Triton's CompiledKernel
    grid: tuple[int, ...]


@contextmanager
def recording(architecture: str | None) -> Iterator[list[TritonLaunch]]:
    """Within the block each launch joins the list. With an architecture it is only compiled: meta tensors will do."""
    launches, run = [], jit.JITFunction.run

    def record(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        kernel = run(function, *args, grid=grid, warmup=warmup or architecture is not None, **kwargs)
        named = dict(zip(function.arg_names, args, strict=False)) | kwargs
        launches.append(TritonLaunch(kernel, tuple(grid(named) if callable(grid) else grid)))
        return kernel

    with ExitStack() as stack:
        stack.enter_context(overridden(jit.JITFunction, "run", record))
        if architecture:
            driver = SimpleNamespace(
                get_current_device=lambda: f"sm_{architecture}",  # Triton caches by device
                get_current_stream=lambda _: 0,
                get_current_target=lambda: GPUTarget("cuda", int(architecture), 32),
            )
            stack.enter_context(overridden(jit, "driver", SimpleNamespace(active=driver)))
            # With nothing to time, take the first config.
            stack.enter_context(overridden(Autotuner, "_bench", lambda *_, **__: [0.0] * 3))
        yield launches
