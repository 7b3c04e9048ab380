"""Loads a user's .py file: a function named like the op or `kernel`, a dict of variants in `KERNELS`, or `ModelNew`."""

import traceback
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from triton.runtime import KernelInterface

from workbench.building.sources import with_dependencies
from workbench.emulating.interpreter import interpreted
from workbench.errors import BuildFailure, is_environmental, wants_gpu
from workbench.importing import Isolation, import_file
from workbench.kernels.files.modules import ModuleKernel
from workbench.kernels.kernel import Context, Function, Kernel
from workbench.ops import BUILT_IN_OPS
from workbench.ops.description import Op, argument_names
from workbench.ops.files.modules import ModuleOp


def _import(path: Path) -> tuple[ModuleType, Isolation]:
    try:
        return import_file(path)
    except Exception as error:
        if is_environmental(error) or wants_gpu(error) or isinstance(error, NotImplementedError):
            raise
        files = with_dependencies(path)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in files]
        lines = traceback.format_list(frames[-1:]) + traceback.format_exception_only(error)
        raise BuildFailure("".join(lines).strip()[:2000]) from None


def variants(path: Path) -> dict[str, Function]:
    """The file's KERNELS, or nothing if it is one plain kernel."""
    kernels = getattr(_import(path)[0], "KERNELS", None)
    if kernels is None:
        return {}
    if not isinstance(kernels, Mapping) or not kernels or not all(map(callable, kernels.values())):
        raise BuildFailure(f"KERNELS in {path.name} must be a dict of one or more functions")
    return {str(key): function for key, function in kernels.items()}


def _is_launcher(value: Any) -> bool:
    """A Triton kernel is often called `kernel` too, but it takes a grid and its outputs."""
    return callable(value) and not isinstance(value, KernelInterface)


def _find(module: ModuleType, path: Path, name: str, op: Op) -> Function | None:
    """None if the file is for another of the built-in ops."""
    own = vars(module)
    if name:
        found = own.get(name, variants(path).get(name))
        if not _is_launcher(found):
            raise BuildFailure(f"{path.name} has no function {name} that takes the op's inputs")
        return found
    is_module = isinstance(op, ModuleOp)
    for candidate in (*["ModelNew"] * is_module, op.name, "kernel"):
        if _is_launcher(own.get(candidate)):
            return own[candidate]  # type: ignore[no-any-return]
    if op.name in BUILT_IN_OPS and own.keys() & BUILT_IN_OPS:
        return None
    signature = "ModelNew" if is_module else f"{op.name}({', '.join(argument_names(op.reference))})"
    raise BuildFailure(f"{path.name} defines none of {signature}, kernel and KERNELS; {path.name}:NAME picks any other")


def load(path: Path, name: str, key: str | None, op: Op, on_gpu: bool) -> Kernel:
    """`name` is the one after the colon, if the file was given so, and `key` one of its KERNELS."""
    module, isolation = _import(path)
    setting: Context = nullcontext if on_gpu else interpreted
    found = _find(module, path, name, op) if key is None else variants(path)[key]
    if found is None or (key is not None and not op.accepts(found)):
        return Kernel({})

    def isolated(function: Function) -> Function:
        def call(*arguments: Any) -> Any:
            with setting(), isolation.calling():
                return function(*arguments)

        return call

    if isinstance(op, ModuleOp) and isinstance(found, type):
        build = isolated(ModuleKernel(op, found).specialize)
        return Kernel({}, setting=setting, specialize=lambda inputs: isolated(build(inputs)))
    return Kernel({op.name: isolated(op.adapt(found))}, setting=setting)
