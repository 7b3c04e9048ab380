"""Stands in for Triton's driver. A launch is then compiled for a real GPU, and held to its limits, with none there.

The interpreter alone would take much that the compiler refuses.
"""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction

from workbench.emulating.device import GPU, PROPERTIES
from workbench.overrides import overridden

_run = JITFunction.run
_ARCHITECTURE = 10 * PROPERTIES.major + PROPERTIES.minor
_DESCRIPTION = {
    "max_shared_mem": PROPERTIES.shared_memory_per_block_optin,
    "max_num_regs": PROPERTIES.regs_per_multiprocessor,
    "multiprocessor_count": PROPERTIES.multi_processor_count,
    "warpSize": PROPERTIES.warp_size,
}
_DRIVER = SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda _=None: 0,
    get_current_target=lambda: GPUTarget("cuda", _ARCHITECTURE, PROPERTIES.warp_size),
    get_active_torch_device=lambda: GPU,
    utils=SimpleNamespace(get_device_properties=lambda _: _DESCRIPTION),
)


class Compiled:
    """What a launch or a warmup returns: Triton's compiled kernel, but for what would load it onto a GPU."""

    def __init__(self, kernel: Any, launcher: Callable[[Any], Callable[..., Any]]) -> None:
        self._kernel, self._launcher = kernel, launcher

    def _init_handles(self) -> None:
        metadata, limit = self._kernel.metadata, PROPERTIES.shared_memory_per_block_optin
        if metadata.shared > limit:
            raise OutOfResources(metadata.shared, limit, "shared memory")
        if (threads := metadata.num_warps * PROPERTIES.warp_size) > PROPERTIES.max_threads_per_block:
            raise OutOfResources(threads, PROPERTIES.max_threads_per_block, "threads")

    def _uses(self, resource: str) -> int:
        with tempfile.NamedTemporaryFile() as file:
            file.write(self._kernel.asm["cubin"])
            file.flush()
            usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
        return int(re.findall(rf"{resource}:(\d+)", usage)[0])

    n_regs = property(lambda self: self._uses("REG"))
    n_spills = property(lambda self: self._uses("STACK") // 4)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return self._launcher(grid)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernel, name)


def is_pretended() -> bool:
    return triton.runtime.driver._active is _DRIVER


def compile_launch(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], warmup: bool) -> Compiled:
    def launcher(grid: Any) -> Callable[..., Any]:
        """A compiled kernel takes its arguments by position, and has its constants already."""
        given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs

        def launch(*values: Any, stream: Any = None) -> Any:
            names = [each.name for each in kernel.params if len(values) == len(kernel.params) or not each.is_constexpr]
            return kernel[grid](**given | dict(zip(names, values, strict=False)))

        return launch

    compiled = Compiled(_run(kernel, *args, grid=None, warmup=True, **kwargs), launcher)
    if not warmup:
        compiled._init_handles()
    return compiled


@contextmanager
def pretended_driver() -> Iterator[None]:
    with overridden(triton.runtime.driver, "_active", _DRIVER):
        yield


def ignore_interpret_variable() -> None:
    """TRITON_INTERPRET=1 would skip the compiler, and on a GPU would put the interpreter's time in the report."""
    vars(triton.knobs.runtime)["interpret"] = False
