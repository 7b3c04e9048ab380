"""Builds a shared library through `torch.utils.cpp_extension.load`, once for all processes.

`load` alone waits for ever on the lock file of a killed build, and trusts whatever library it finds. So
each build has a new folder, under a lock that dies with its process, and ends by recording a checksum. That covers
the library, and every file of the user's that the compiler says it has read.
"""

import functools
import hashlib
import inspect
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
from filelock import FileLock

from workbench.building.dependencies import users_files
from workbench.building.sources import checksum
from workbench.building.staging import quoted
from workbench.building.toolchain import Nvcc, require_cxx, require_nvcc
from workbench.errors import BuildFailure, EnvironmentFailure, is_environmental
from workbench.overrides import environment, overridden


@dataclass(frozen=True)
class Recipe:
    name: str
    inputs: Sequence[Path]  # the files that the result is known to depend on
    sources: Callable[[Path], list[Path]]  # given the build folder, the files to compile
    architectures: tuple[str, ...] = ()  # none: g++ alone
    cflags: list[str] = field(default_factory=list)
    cuda_cflags: list[str] = field(default_factory=list)
    ldflags: list[str] = field(default_factory=list)
    keeps_ptx: bool = False
    binds_late: bool = False  # it may leave symbols for the loader to find, as a Python module does
    after_linking: Callable[[Path], None] | None = None  # given the new library
    remembers_failure: bool = False  # for a first attempt, which another recipe follows


# Each is entered, with the recipe's name, for as long as this process builds or waits for another's build.
BUILD_WATCHERS: list[Callable[[str], AbstractContextManager[object]]] = []

_NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CC")


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "workbench"
    return Path(os.environ.get("WORKBENCH_CACHE") or default).absolute()


@functools.cache
def installed_architectures() -> tuple[str, ...]:
    capabilities = {torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())}
    return tuple(f"{major}{minor}" for major, minor in sorted(capabilities))


def first_messages(output: str, count: int = 8) -> str:
    """A compiler's output from its first error on, without the build tool's chatter."""
    lines = [
        line for line in output.splitlines() if line.strip() and not re.match(r"ninja: |\[\d+/\d+\] |FAILED", line)
    ]
    first = next((i for i, line in enumerate(lines) if re.search(r"(?i)\berror( #\S+| *):|undefined ref", line)), 0)
    return "\n".join(line[:300] for line in lines[first : first + count])


@contextmanager
def cache_entry(name: str, *facts: object) -> Iterator[Path]:
    """The folder for what depends on these facts, which may not exist yet. No other process enters meanwhile."""
    key = hashlib.sha256(repr((torch.__version__, sys.version_info[:2], require_cxx(), facts)).encode()).hexdigest()[
        :20
    ]
    folder = cache_folder() / f"{name}-{key}"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            for watcher in BUILD_WATCHERS:
                stack.enter_context(watcher(name))
            stack.enter_context(FileLock(f"{folder}.lock"))
            yield folder
    except OSError as error:
        raise EnvironmentFailure(
            f"cannot build in {folder.parent} (set WORKBENCH_CACHE to move it): {error}"
        ) from error


def also_read(library: Path) -> list[Path]:
    """The user's files that a build read where they lie, and not as copies."""
    return [Path(name) for name in json.loads(library.with_suffix(".json").read_text())]


def _is_sound(library: Path, recipe: Recipe) -> bool:
    try:
        return library.with_suffix(".sha256").read_text() == _seal(library, recipe)
    except (FileNotFoundError, ValueError):
        return False


def _seal(library: Path, recipe: Recipe) -> str:
    others = also_read(library)
    # The same sources in another place would have found other files beside them.
    return checksum([library, *others]) + (ascii([*map(str, recipe.inputs)]) if others else "")


def build_library(recipe: Recipe) -> Path:
    """Builds it if the cache has no sound copy."""
    nvcc = require_nvcc(recipe.architectures, torch.version.cuda) if recipe.architectures else None
    toolchain = nvcc and (nvcc, recipe.architectures, [os.environ.get(name) for name in _NVCC_VARIABLES])
    flags = recipe.cflags, recipe.cuda_cflags, recipe.ldflags
    with cache_entry(recipe.name, toolchain, flags, checksum(recipe.inputs)) as folder:
        library = next((each for each in folder.glob("*/*.so") if _is_sound(each, recipe)), None)
        if library is None:
            if (failure := folder / "failure.txt").exists():
                raise BuildFailure(failure.read_text("utf-8"))
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
            name, place = folder.name.replace("-", "_"), Path(tempfile.mkdtemp(dir=folder))
            try:
                library = _build(recipe, name, place, nvcc)
                if recipe.after_linking:
                    recipe.after_linking(library)
            except BuildFailure as error:
                if recipe.remembers_failure:
                    failure.write_text(str(error), "utf-8", "replace")
                raise
            library.with_suffix(".json").write_text(json.dumps(_read_in_place(place)))
            library.with_suffix(".sha256").write_text(_seal(library, recipe))
        return library


def load_library(recipe: Recipe) -> Path:
    """Builds it if need be, and loads it into this process."""
    library = build_library(recipe)
    torch.ops.load_library(str(library))
    return library


def ask_ninja(folder: Path, tool: str) -> str:
    import ninja

    return os.fsdecode(
        subprocess.run([Path(ninja.BIN_DIR, "ninja"), "-t", tool], cwd=folder, capture_output=True).stdout
    )


def _read_in_place(folder: Path) -> list[str]:
    """From the compilers' own lists of dependencies, which ninja keeps."""
    read = {(folder / name).resolve() for name in set(re.findall(r"(?m)^    (.+)$", ask_ninja(folder, "deps")))}
    outside = (path for path in read if path.is_file() and not path.is_relative_to(cache_folder().resolve()))
    return sorted(map(str, users_files(outside)))


def _build(recipe: Recipe, name: str, folder: Path, nvcc: Nvcc | None) -> Path:
    import ninja

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # its guess at CUDA_HOME is not used
    from torch.utils import cpp_extension

    variables = {
        "PATH": os.pathsep.join([ninja.BIN_DIR, os.environ.get("PATH", os.defpath)]),
        "TORCH_CUDA_ARCH_LIST": " ".join(f"{n[:-1]}.{n[-1]}{'+PTX' * recipe.keeps_ptx}" for n in recipe.architectures),
    }
    headers, linked = (nvcc.header_flags(), nvcc.link_flags(folder / "runtime")) if nvcc else ([], [])
    try:
        with (
            environment(**variables),
            overridden(cpp_extension, "CUDA_HOME", nvcc and str(nvcc.home)),
            overridden(torch.ops, "load_library", lambda _: None),  # loading is for the caller to decide
        ):
            inspect.unwrap(cpp_extension.load)(  # not the one that users' files are given
                name,
                [str(source) for source in recipe.sources(folder)],
                extra_cflags=[*recipe.cflags, *quoted(headers)],
                extra_cuda_cflags=list(recipe.cuda_cflags),
                extra_ldflags=[*["-Wl,--no-undefined"] * (not recipe.binds_late), *quoted(linked), *recipe.ldflags],
                with_cuda=bool(recipe.architectures),
                build_directory=str(folder),
                is_python_module=False,
            )
    except RuntimeError as error:
        broken_tool = re.search(
            r"unsupported GNU version|Killed signal|File size limit|Ninja is required|Python.h: No such", str(error)
        )
        failure = EnvironmentFailure if broken_tool or is_environmental(error) else BuildFailure
        raise failure(first_messages(str(error))) from None
    return next(folder.glob("*.so"))
