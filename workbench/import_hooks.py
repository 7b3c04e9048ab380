"""Runs a function once some other code has imported a module, without importing that module now."""

import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Hook = Callable[[ModuleType], object]


class _ThenHook(Loader):
    def __init__(self, loader: Any, hook: Hook) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._hook(module)


class _Watcher(MetaPathFinder):
    def __init__(self) -> None:
        self.hooks: dict[str, Hook] = {}

    def find_spec(self, fullname: str, *place: Any, **more: Any) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self and fullname in self.hooks)
        spec = next(filter(None, (finder.find_spec(fullname, *place, **more) for finder in others)), None)
        if spec:
            spec.loader = _ThenHook(spec.loader, self.hooks[fullname])
        return spec


_WATCHER = _Watcher()
sys.meta_path.insert(0, _WATCHER)


def after_import(name: str, hook: Hook) -> None:
    """At once, if it has been imported already."""
    if name in sys.modules:
        hook(sys.modules[name])
    else:
        _WATCHER.hooks[name] = hook
