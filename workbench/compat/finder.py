"""Serves the import paths of moves.py."""

import sys
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from workbench.compat.moves import LOST, MOVED, SPLIT
from workbench.import_hooks import after_import


def _lend(sources: Mapping[str, str], module: ModuleType) -> list[str]:
    """Has the module fetch these names when they are asked for, and returns them."""
    words = [(source, word.split("=")) for source, text in sources.items() for word in text.split()]
    places = {names[0]: (source, names[-1]) for source, names in words}

    def fetch(name: str) -> Any:
        if name not in places:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"workbench.{places[name][0]}"), places[name][1])

    vars(module)["__getattr__"] = fetch
    return list(places)


class _OldPaths(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, *_: Any, **__: Any) -> ModuleSpec | None:
        package, _dot, path = fullname.partition(".")
        return ModuleSpec(fullname, self) if package == "workbench" and (path in MOVED or path in SPLIT) else None

    def exec_module(self, module: ModuleType) -> None:
        if (path := module.__name__.partition(".")[2]) in MOVED:
            sys.modules[module.__name__] = import_module(f"workbench.{MOVED[path]}")
        else:
            vars(module)["__all__"] = _lend(SPLIT[path], module)


def install() -> None:
    sys.meta_path.append(_OldPaths())
    for path, sources in LOST.items():
        after_import(f"workbench.{path}", partial(_lend, sources))
