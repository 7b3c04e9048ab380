"""Carries a caller's Python objects to a worker, as a file that it can import like any other of the user's.

A user's own functions and classes travel by value, so that the worker need not run the script, test or cell that made
them. Those of installed libraries travel by name.
"""

import dis
import gc
import hashlib
import importlib
import io
import linecache
import marshal
import pickle
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from triton.runtime.jit import JITFunction

from workbench.building.imports import is_installed
from workbench.errors import UsageError
from workbench.importing import import_extension

_JIT_OPTIONS = "version do_not_specialize do_not_specialize_on_alignment debug noinline launch_metadata"
_REPEATABLE = 2  # the last version of marshal whose bytes do not depend on reference counts
_registering = threading.Lock()


def _users_file(module: Any, suffix: str) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) and file.endswith(suffix) and not is_installed(Path(file)) else None


def _jit(function: FunctionType, options: Mapping[str, Any]) -> Any:
    return JITFunction(function, **options)


def _add_globals(kernel: Any, names: Mapping[str, Any]) -> None:
    kernel.fn.__globals__.update(names)


def _extension_of(function: BuiltinFunctionType) -> ModuleType | None:
    """PyTorch's loaders need not put theirs in sys.modules."""
    if (function.__module__ or "").partition(".")[0] in ("builtins", "torch", "math"):
        return None
    modules = (each for each in gc.get_objects() if type(each) is ModuleType and _users_file(each, ".so"))
    return next((each for each in modules if vars(each).get(function.__name__) is function), None)


def _refuse_own_operators(code: CodeType) -> None:
    """They are registered in this process alone, and the kernel would get the blame for that."""
    words = " ".join(str(each.argval) for each in dis.get_instructions(code) if each.opname.startswith("LOAD_"))
    if own := set(re.findall(r"\btorch ops (\w+)", words)) - {"aten", "prims", "load_library"}:
        raise pickle.PicklingError(f"it calls torch.ops.{own.pop()}, which another process lacks")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        # Triton compiles a kernel's text. A cell's is in no file, and a file may have been edited since.
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file's name
            _refuse_own_operators(value)
            return marshal.loads, (marshal.dumps(value, _REPEATABLE),)
        if type(value) is JITFunction:
            lines, start = self.sources.setdefault(value.fn.__code__.co_filename, []), value.starting_line_number - 1
            lines += ["\n"] * (start - len(lines))
            lines[start : start + len(value.raw_src)] = value.raw_src
            options = {name: getattr(value, name) for name in _JIT_OPTIONS.split()}
            # Its annotations and defaults are evaluated again, and may name what its body does not.
            own = value.fn.__globals__
            named = {word: own[word] for word in re.findall(r"\w+", value.src.partition("):")[0]) if word in own}
            unused = {value.fn.__name__, *value.arg_names}
            state = {word: each for word, each in named.items() if word not in unused}
            return _jit, (value.fn, options), state, None, None, _add_globals
        if isinstance(value, ModuleType) and (file := _users_file(value, ".so")):
            return import_extension, (value.__name__, file)
        if isinstance(value, ModuleType) and type(value) is not ModuleType and value.__name__ in sys.modules:
            return importlib.import_module, (value.__name__,)  # such as torch.ops, which is of a class of its own
        if isinstance(value, BuiltinFunctionType) and (home := _extension_of(value)):
            return getattr, (home, value.__name__)
        return super().reducer_override(value)


@contextmanager
def _users_modules_by_value() -> Iterator[None]:
    with _registering, ExitStack() as stack:
        already = cloudpickle.list_registry_pickle_by_value()
        for name, module in sys.modules.copy().items():
            if name not in already and _users_file(module, ".py") and vars(module).get("__name__") == name:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def ship(names: Mapping[str, Any], stem: str, folder: Path) -> Path:
    """Writes a Python file that defines these names, in a folder of its own within `folder`."""
    pickler = _Pickler(stream := io.BytesIO())
    try:
        with _users_modules_by_value():
            pickler.dump(dict(names))
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise UsageError(f"{stem} cannot be sent to a worker process ({error}); pass the path of its file") from error
    parcel = pickle.dumps(([str(Path(each).absolute()) for each in sys.path], pickler.sources, stream.getvalue()))
    digest = hashlib.sha256(parcel).hexdigest()
    path = folder / digest[:12] / f"{stem}.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".pickle").write_bytes(parcel)
    lines = ["from workbench.shipping import unpack", f"globals().update(unpack(__file__))  # {digest}"]
    # That word in a file is what gets its CUDA the check for races.
    path.write_text("\n".join(["import torch.utils.cpp_extension"] * (b"cpp_extension" in parcel) + lines) + "\n")
    return path


def unpack(file: str) -> dict[str, Any]:
    search_path, sources, pickled = pickle.loads(Path(file).with_suffix(".pickle").read_bytes())
    sys.path += [each for each in search_path if each not in sys.path]  # for what a function imports when it is called
    linecache.cache.update({name: (0, None, lines, name) for name, lines in sources.items()})
    names: dict[str, Any] = pickle.loads(pickled)
    return names
