"""Imports users' Python files, and keeps them out of each other's way and the bench's, though they share a process."""

import functools
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import torch

from workbench import side_effects
from workbench.building.imports import is_installed, package_of, with_imports
from workbench.building.sources import checksum
from workbench.overrides import overridden

_PREFIX = "workbench_file_"  # of the name under which a file is imported

Context = Callable[[], AbstractContextManager[Any]]


class Isolation:
    """What one file sees: its own modules, its own sys.path, and whatever it changed when it was imported."""

    _current: ClassVar["Isolation | None"] = None

    def __init__(self, folder: Path, file: Path | None = None) -> None:
        self._folder, self._file = folder, file
        top = package_of(folder)
        # Its package, if it has one, is importable under its own name. For relative imports it has a private one.
        self._root = top.parent if top else None
        self._top = top or folder
        self._alias = f"{_PREFIX}package_{id(self)}"
        self._first: list[str] = []  # what the file put in front of sys.path
        self._last = [str(each) for each in (folder, self._root) if each]
        self._modules: dict[str, ModuleType] = {}
        self._others: set[str] = set()  # the modules that were there before
        self._changes: list[side_effects.Change] = []
        self.imported: list[Path] = []  # the files of the modules that its import loaded, but for installed ones
        self.operators: list[str] = []  # those that it added to PyTorch

    @property
    def package(self) -> str:
        is_importable = self._root and self._top.name.isidentifier() and self._top.name not in self._others
        return ".".join([self._top.name if is_importable else self._alias, *self._folder.relative_to(self._top).parts])

    @property
    def search_path(self) -> list[Path]:
        return [Path(each).resolve() for each in (*self._first, *self._last)]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        """As a finder: a module beside the file hides an installed one, from the user's code and from no library's."""
        if name == self._alias:
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(self._top)]
            return spec
        frame = inspect.currentframe()
        while frame and (frame.f_globals is globals() or "importlib" in frame.f_code.co_filename):
            frame = frame.f_back
        if path or not frame or not Path(frame.f_code.co_filename).is_relative_to(self._top):
            return None
        found = importlib.machinery.PathFinder.find_spec(name, [*self._first, *self._last])
        return found if found and found.origin not in (None, str(self._file), frame.f_code.co_filename) else None

    def _is_own(self, name: str, folders: list[Path]) -> bool:
        top = name.partition(".")[0]
        if top in self._others or top.startswith(_PREFIX):
            return False
        about = getattr(sys.modules.get(top), "__dict__", {})
        places = about.get("__path__") or [about.get("__file__") or ""]
        return any(Path(place).resolve().parent in folders for place in places if place)

    def _leave(self) -> None:
        if len(sys.modules) != len(self._others) + len(self._modules):
            folders = [each for each in self.search_path if not is_installed(each)]
            self._modules = {name: each for name, each in sys.modules.copy().items() if self._is_own(name, folders)}
        for name in self._modules:
            sys.modules.pop(name, None)
        sys.path[:] = self._usual_path
        sys.meta_path.remove(self)

    def _enter(self) -> None:
        """They stay until another file's are needed, so that a call costs next to nothing."""
        if Isolation._current is self:
            return
        if Isolation._current:
            Isolation._current._leave()
        Isolation._current, self._others, self._usual_path = self, set(sys.modules), sys.path.copy()
        sys.modules.update(self._modules)
        sys.path += [*self._first, *self._last]  # last, so that a file called profile.py hides nothing from torch
        sys.meta_path.insert(0, self)

    @contextmanager
    def importing(self) -> Iterator[None]:
        self._enter()
        define: Callable[..., Any] = torch.library.Library.define
        path = sys.path.copy()

        def noting(library: Any, schema: str, *args: Any, **kwargs: Any) -> Any:
            name = define(library, schema, *args, **kwargs)
            self.operators += [f"{library.ns}::{name}"] * self._is_asking()
            return name

        try:
            with overridden(torch.library.Library, "define", noting), side_effects.undone(self._changes):
                yield
        finally:
            self._first += [str(each) for each in sys.path if each not in path]
            files = [
                getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in {*sys.modules} - self._others
            ]
            self.imported = sorted(Path(each).resolve() for each in files if each and not is_installed(Path(each)))

    @staticmethod
    def _is_asking() -> bool:
        """Whether the module that is being imported now is a user's, and not a library that it imports."""
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        return frame is not None and not is_installed(Path(frame.f_code.co_filename))

    def calling(self) -> AbstractContextManager[None]:
        self._enter()
        return side_effects.applied(self._changes) if self._changes else nullcontext()


def import_extension(name: str, file: str) -> ModuleType:
    loader = importlib.machinery.ExtensionFileLoader(name, file)
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def import_file(path: Path, setting: Context = nullcontext) -> tuple[ModuleType, Isolation]:
    """Once for each setting, and each state of the file and of those that it imports. Raises whatever it raises."""
    return _import(path, checksum(with_imports(path)), setting)


@functools.cache
def _import(path: Path, sources: str, setting: Context) -> tuple[ModuleType, Isolation]:
    isolation = Isolation(path.parent, path)
    sys.dont_write_bytecode = True  # bytecode is keyed by the second, and a quick edit would be missed
    with setting(), isolation.importing():
        name = f"{_PREFIX}{sources[:16]}_{len(sys.modules)}"
        loader = importlib.machinery.SourceFileLoader(name, str(path))
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(__file__=str(path), __loader__=loader, __package__=isolation.package)
        loader.exec_module(module)
    return module, isolation
