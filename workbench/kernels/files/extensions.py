"""What `load` and `load_inline` of torch.utils.cpp_extension do when a user's file calls them.

They build in the workbench's cache, with the run's flags, and for the emulator if there is no GPU.
"""

import functools
import hashlib
import inspect
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any, ClassVar

import torch

from workbench.building.cache import also_read, cache_entry, cache_folder
from workbench.building.projects import Project
from workbench.building.sources import checksum
from workbench.building.staging import is_cuda
from workbench.errors import BuildFailure
from workbench.import_hooks import after_import
from workbench.kernels.files import native
from workbench.overrides import overridden

# torch's own words for a tensor that has another dtype than the C++ code reads.
_REFUSED_DTYPE = re.compile(r"expected scalar type \w+ but found \w+")

_loaded: dict[tuple[Project, bool], tuple[list[Path], str, native.Library]] = {}
# For each kernel, the namespaces of its operators that another kernel had taken first, and those that it got.
_renamed: dict[Hashable, dict[str, str]] = defaultdict(dict)
_read: dict[Hashable, dict[Path, None]] = defaultdict(dict)
FAILED_BUILDS: dict[str, str] = {}  # by the extension's name. A file may have caught the error, and gone on without it


class _Setting:
    # It outlasts its block, since a file may keep `load_inline` and call it from anywhere.
    latest: ClassVar["_Setting"]
    loader: ClassVar[Callable[[Project], native.Library] | None] = None  # see `loading_with`

    def __init__(self, flags: Sequence[str], on_gpu: bool, owner: Hashable) -> None:
        self.flags, self.on_gpu, self.kernel = tuple(flags), on_gpu, (owner, tuple(flags))
        self._aliases: ExitStack | None = None

    def alias(self, names: dict[str, str]) -> None:
        self._aliases = self._aliases or ExitStack()
        for name, actual in names.items():
            self._aliases.enter_context(overridden(torch.ops, name, getattr(torch.ops, actual)))

    def __enter__(self) -> None:
        _Setting.latest = self
        if self.kernel in _renamed:
            self.alias(_renamed[self.kernel])

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._aliases:
            self._aliases.close()
        if not self.on_gpu:
            native.raise_emulated_fault()  # which comes first, as it may have caused the error
        if type(error) is RuntimeError and _loaded and (refusal := _REFUSED_DTYPE.match(str(error))):
            raise NotImplementedError(f"its C++ code {refusal[0]}") from None


def building_extensions(flags: Sequence[str], on_gpu: bool, owner: Hashable = None) -> _Setting:
    """For the import of a user's file, and for each call. It ends by raising any fault that the emulator has seen.

    `owner` tells the files of a run apart, in case two of them give their operators the same namespace.
    """
    _replace_loaders_once()
    return _Setting(flags, on_gpu, owner)


def files_read(flags: Sequence[str], owner: Hashable = None) -> list[Path]:
    """The user's sources and headers that have gone into one kernel's extensions so far."""
    return [*_read[owner, tuple(flags)]]


def loading_with(loader: Callable[[Project], native.Library]) -> AbstractContextManager[None]:
    """Within it, extensions are built and loaded by this function, and neither for a GPU nor for the emulator."""
    return overridden(_Setting, "loader", loader)


def load_once(project: Project, on_gpu: bool) -> native.Library:
    """A file may call `load` in every call of its kernel, which must not start a compiler each time."""
    files, known, library = _loaded.get((project, on_gpu), ([], "", None))
    if library is None or not all(map(Path.exists, files)) or checksum(files) != known:
        library = native.load_project(project, on_gpu)
        files = [*project.files, *also_read(library.path)]
        _loaded[project, on_gpu] = files, checksum(files), library
    return library


def write_source(name: str, text: str) -> Path:
    """A file for a source that has none."""
    data = text.encode(errors="surrogateescape")
    with cache_entry("source", name, hashlib.sha256(data).hexdigest()) as folder:
        if not (folder / name).exists() or (folder / name).read_bytes() != data:
            folder.mkdir(exist_ok=True)
            (folder / name).write_bytes(data)
        return folder / name


def _words(flags: Iterable[str] | None) -> list[str]:
    """torch passes its flags through a shell. -I, -D and -U are then joined to their values."""
    words: list[str] = []
    for word in shlex.split(" ".join(flags or ())):
        words.append(words.pop() + word if words and words[-1] in ("-I", "-D", "-U") else word)
    return [f"-I{os.path.abspath(word[2:])}" if word.startswith("-I") else word for word in words]


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike) else list(value or ())


def _load_for_a_python_file(project: Project, setting: _Setting) -> native.Library:
    if _Setting.loader:
        return _Setting.loader(project)
    key = project, setting.on_gpu
    before = _loaded.get(key)
    library = load_once(*key)
    if _loaded[key] is not before and project.uses_cuda and not setting.on_gpu:
        try:
            native.nvcc_builds(project)  # g++ takes code that no GPU could run
        except BuildFailure:
            del _loaded[key]
            raise
    _read[setting.kernel] |= dict.fromkeys(path for path in _loaded[key][0] if not path.is_relative_to(cache_folder()))
    return library


def _build(units: Sequence[Path], asked: dict[str, Any]) -> ModuleType | str:
    setting, name = _Setting.latest, asked["name"]
    if missing := next((unit for unit in units if not unit.is_file()), None):
        raise BuildFailure(f"the extension {name} is to be built from {missing}, and there is no such file")
    folders = [*_listed(asked["extra_include_paths"]), *_listed(asked["build_directory"])]
    both = [f"-I{os.path.abspath(folder)}" for folder in folders]
    # The run's flags come last, so that a sweep overrides the file's own value of a macro.
    given = [flag for flag in setting.flags if flag.startswith(("-I", "-D"))]
    project = Project(
        tuple(units),
        nvcc_flags=(*both, *_words(asked["extra_cuda_cflags"]), *setting.flags),
        cxx_flags=(*both, *_words(asked["extra_cflags"]), *given),
        link_flags=tuple(_words(asked["extra_ldflags"])),
        name=re.sub(r"\W", "_", name),
        uses_cuda=bool(asked["with_cuda"]) or any(map(is_cuda, units)),
    )
    library = _load_for_a_python_file(project, setting)
    if library.suffix:
        namespaces = {operator.partition("::")[0] for operator in library.operators}
        _renamed[setting.kernel] |= {actual.removesuffix(library.suffix): actual for actual in namespaces}
        setting.alias(_renamed[setting.kernel])
    if not asked["is_python_module"]:
        return str(library.path)
    if library.module is None:
        raise BuildFailure(
            f"the extension {name} has no PYBIND11_MODULE: add one, let load_inline bind its `functions`, "
            "or say is_python_module=False"
        )
    return library.module


def _load(asked: dict[str, Any]) -> ModuleType | str:
    return _build([Path(os.path.abspath(source)) for source in _listed(asked["sources"])], asked)


@functools.cache
def _inline_unit(name: str, argument: str, headers: tuple[str, ...], lines: tuple[str, ...]) -> Path:
    """Compilers' messages name the argument, and count lines from its start."""
    return write_source(name, "\n".join([*(f"#include <{each}>" for each in headers), f'#line 1 "{argument}"', *lines]))


def _load_inline(asked: dict[str, Any]) -> ModuleType | str:
    cpp, cuda, implicit = (
        _listed(asked["cpp_sources"]),
        _listed(asked["cuda_sources"]),
        not asked["no_implicit_headers"],
    )
    if asked["functions"] and not "".join(cpp).strip():  # the compiler would take a minute to say so
        name = _listed(asked["functions"])[0]
        raise BuildFailure(f"`functions` names {name}, which cpp_sources must declare, and cpp_sources is empty")
    if asked["functions"] is not None:
        form = "torch::wrap_pybind_function({})" if asked["with_pytorch_error_handling"] else "{}"
        bindings = (f'm.def("{name}", {form.format(name)});' for name in dict.fromkeys(_listed(asked["functions"])))
        cpp += ["PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {", *bindings, "}"]
    sources = [("main.cpp", "cpp_sources", ("torch/extension.h",) * implicit, tuple(cpp))]
    if cuda:
        sources.append(("cuda.cu", "cuda_sources", ("torch/types.h", "cuda.h") * implicit, tuple(cuda)))
    if not all(_inline_unit(*source).exists() for source in sources):  # the cache has been deleted
        _inline_unit.cache_clear()
    return _build([_inline_unit(*source) for source in sources], asked)


def _in_place_of(original: Callable[..., Any], ours: Callable[[dict[str, Any]], Any]) -> Callable[..., Any]:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def loader(*arguments: Any, **named: Any) -> Any:
        asked = signature.bind(*arguments, **named)
        asked.apply_defaults()
        try:
            return original(*arguments, **named) if asked.arguments.get("is_standalone") else ours(asked.arguments)
        except BuildFailure as error:
            FAILED_BUILDS[asked.arguments["name"]] = str(error)
            raise

    return loader


@functools.cache
def _replace_loaders_once() -> None:
    def replace(module: Any) -> None:
        module.load = _in_place_of(module.load, _load)
        module.load_inline = _in_place_of(module.load_inline, _load_inline)

    after_import("torch.utils.cpp_extension", replace)  # importing it now would cost every file a second
