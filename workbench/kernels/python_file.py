"""Loads a user's .py file: `rms_norm`, `add_rms_norm`, or a dict of variants in `KERNELS`."""

import functools
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Tensor

from workbench.building.sources import checksum, with_dependencies
from workbench.emulating.interpreter import interpreted
from workbench.errors import BuildFailure, is_environmental, wants_gpu
from workbench.kernels.isolation import Isolation
from workbench.kernels.kernel import Context, Function, Kernel

_ENTRY_POINTS = ("rms_norm", "add_rms_norm")


@functools.cache
def _import(path: Path) -> tuple[ModuleType, Isolation]:
    files, isolation = with_dependencies(path), Isolation(path.parent)
    name = f"workbench_file_{checksum(files)[:16]}_{len(sys.modules)}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader))
    module.__file__ = str(path)
    sys.dont_write_bytecode = True  # bytecode is keyed by the second, and a quick edit would be missed
    try:
        with isolation.importing():
            sys.modules[name] = module  # not sooner, or it would leave with the previous file of its folder
            loader.exec_module(module)
    except Exception as error:
        if is_environmental(error) or wants_gpu(error) or isinstance(error, NotImplementedError):
            raise
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in files]
        lines = traceback.format_list(frames[-1:]) + traceback.format_exception_only(error)
        raise BuildFailure("".join(lines).strip()[:2000]) from None
    return module, isolation


def variants(path: Path) -> dict[str, Function]:
    """The file's KERNELS, or nothing if it is one plain kernel."""
    kernels = getattr(_import(path)[0], "KERNELS", None)
    if kernels is None:
        return {}
    if not isinstance(kernels, Mapping) or not kernels or not all(map(callable, kernels.values())):
        raise BuildFailure(f"KERNELS in {path.name} must be a dict of one or more functions")
    return {str(key): function for key, function in kernels.items()}


def _entry_points(variant: Function) -> tuple[str, ...]:
    """Which of the two a variant is, by its arguments. One that does not list them enters whichever op is run."""
    try:
        parameters = inspect.signature(variant).parameters
    except ValueError:  # an extension's function, or an autograd.Function's apply
        return _ENTRY_POINTS
    if "residual" in parameters:
        return ("add_rms_norm",)
    if any(each.kind is each.VAR_POSITIONAL for each in parameters.values()):
        return _ENTRY_POINTS
    required = [each for each in parameters.values() if each.default is each.empty and each.kind < each.VAR_POSITIONAL]
    return ("add_rms_norm",) if len(required) == 4 else ("rms_norm",)


def _with_plain_inputs(function: Function, isolation: Isolation, setting: Context) -> Function:
    """Gives it contiguous 2-D tensors. On a strided view the copy is part of its time, as in a model."""

    def call(x: Tensor, *others: Any) -> Any:
        with setting(), isolation.calling():
            if x.dim() == 2:
                return function(x, *others)
            rows = [t.reshape(-1, x.shape[-1]).contiguous() if getattr(t, "ndim", 0) > 2 else t for t in (x, *others)]
            result = function(*rows)
            return result.view(x.shape) if isinstance(result, Tensor) else tuple(t.view(x.shape) for t in result)

    return call


def load(path: Path, key: str | None, on_gpu: bool) -> Kernel:
    module, isolation = _import(path)
    if key is None:
        functions = {name: getattr(module, name) for name in _ENTRY_POINTS if hasattr(module, name)}
    else:
        variant = variants(path)[key]
        functions = dict.fromkeys(_entry_points(variant), variant)
    if not functions:
        raise BuildFailure(f"{path.name} defines none of rms_norm(x, weight, eps), add_rms_norm and KERNELS")
    setting: Context = nullcontext if on_gpu else interpreted
    calls = {name: _with_plain_inputs(function, isolation, setting) for name, function in functions.items()}
    return Kernel(calls, setting=setting)
