"""Imports users' Python files, and keeps them out of each other's way and the bench's, though they share a process."""

import functools
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import ClassVar

import torch

from workbench.building.sources import checksum, with_dependencies

_PREFIX = "workbench_file_"  # of the name under which a file is imported


class Isolation:
    """What one file sees: the modules beside it, and the defaults that it gave torch when it was imported."""

    _current: ClassVar["Isolation | None"] = None

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules: dict[str, ModuleType] = {}
        self._others: set[str] = set()  # the modules that were there before
        self._defaults: tuple[torch.dtype, torch.device] | None = None

    def _is_beside(self, name: str) -> bool:
        top = name.partition(".")[0]
        if top in self._others or top.startswith(_PREFIX):
            return False
        about = getattr(sys.modules.get(top), "__dict__", {})
        return any(
            Path(place).parent == self._folder for place in about.get("__path__") or [about.get("__file__") or ""]
        )

    def _leave(self) -> None:
        if len(sys.modules) != len(self._others) + len(self._modules):
            self._modules = {name: module for name, module in sys.modules.copy().items() if self._is_beside(name)}
        for name in self._modules:
            sys.modules.pop(name, None)
        if str(self._folder) in sys.path:
            sys.path.remove(str(self._folder))

    def _enter(self) -> None:
        """They stay until another file's are needed, so that a call costs next to nothing."""
        if Isolation._current is self:
            return
        if Isolation._current:
            Isolation._current._leave()
        Isolation._current, self._others = self, set(sys.modules)
        sys.modules.update(self._modules)
        sys.path.append(str(self._folder))  # last, so that a file called torch.py does not hide torch

    @contextmanager
    def importing(self) -> Iterator[None]:
        self._enter()
        usual = torch.get_default_dtype(), torch.get_default_device()
        try:
            with torch.enable_grad():  # which also undoes a set_grad_enabled(False)
                yield
        finally:
            if (own := (torch.get_default_dtype(), torch.get_default_device())) != usual:
                self._defaults = own
                torch.set_default_dtype(usual[0])
                torch.set_default_device(None)

    def calling(self) -> AbstractContextManager[None]:
        self._enter()
        return _with_defaults(*self._defaults) if self._defaults else nullcontext()


@contextmanager
def _with_defaults(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    usual = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with device:
            yield
    finally:
        torch.set_default_dtype(usual)


def import_file(path: Path) -> tuple[ModuleType, Isolation]:
    """Once for each state of the file and of those that it imports. Raises whatever it raises."""
    return _import(path, checksum(with_dependencies(path)))


@functools.cache
def _import(path: Path, sources: str) -> tuple[ModuleType, Isolation]:
    isolation, name = Isolation(path.parent), f"{_PREFIX}{sources[:16]}_{len(sys.modules)}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    module = sys.modules[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader))
    module.__file__ = str(path)
    sys.dont_write_bytecode = True  # bytecode is keyed by the second, and a quick edit would be missed
    with isolation.importing():
        loader.exec_module(module)
    return module, isolation
