"""Builds a shared library through `torch.utils.cpp_extension.load`, once for all processes.

`load` alone waits for ever on the lock file of a killed build, and trusts whatever library it finds. So
each build has a new folder, under a lock that dies with its process, and ends by recording a checksum.
"""

import functools
import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from filelock import FileLock

from workbench.building.sources import checksum
from workbench.building.toolchain import require_cxx, require_nvcc
from workbench.errors import BuildFailure, EnvironmentFailure, is_environmental
from workbench.overrides import environment, overridden


@dataclass(frozen=True)
class Recipe:
    name: str
    inputs: Sequence[Path]  # every file that the result depends on
    sources: Callable[[Path], list[Path]]  # given the build folder, the files to compile
    architectures: tuple[str, ...] = ()  # none: g++ alone
    cflags: list[str] = field(default_factory=list)
    cuda_cflags: list[str] = field(default_factory=list)
    ldflags: list[str] = field(default_factory=list)
    keeps_ptx: bool = False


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


def load_library(recipe: Recipe) -> Path:
    """Loads the library into this process, building it first if the cache has no sound copy."""
    nvcc = require_nvcc(recipe.architectures, torch.version.cuda) if recipe.architectures else None
    facts = (torch.__version__, require_cxx(), nvcc, recipe.architectures, recipe.cflags, recipe.cuda_cflags)
    key = hashlib.sha256(repr((facts, recipe.ldflags, checksum(recipe.inputs))).encode()).hexdigest()[:20]
    folder = cache_folder() / f"{recipe.name}-{key}"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            for record in folder.glob("*/*.sha256"):
                library = record.with_suffix(".so")
                if library.exists() and record.read_text() == checksum([library]):
                    torch.ops.load_library(str(library))
                    return library
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
            library = _build(
                recipe, f"{recipe.name}_{key}", Path(tempfile.mkdtemp(dir=folder)), nvcc.home if nvcc else None
            )
            library.with_suffix(".sha256").write_text(checksum([library]))
            return library
    except OSError as error:
        raise EnvironmentFailure(
            f"cannot build in {folder.parent} (set WORKBENCH_CACHE to move it): {error}"
        ) from error


def _build(recipe: Recipe, name: str, folder: Path, cuda_home: Path | None) -> Path:
    import ninja

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # its guess at CUDA_HOME is not used
    from torch.utils import cpp_extension

    variables = {
        "PATH": os.pathsep.join([ninja.BIN_DIR, os.environ.get("PATH", os.defpath)]),
        "TORCH_CUDA_ARCH_LIST": " ".join(f"{n[:-1]}.{n[-1]}{'+PTX' * recipe.keeps_ptx}" for n in recipe.architectures),
    }
    try:
        with (
            environment(**variables),
            overridden(cpp_extension, "CUDA_HOME", cuda_home and str(cuda_home)),
        ):
            cpp_extension.load(
                name,
                [str(source) for source in recipe.sources(folder)],
                extra_cflags=list(recipe.cflags),
                extra_cuda_cflags=list(recipe.cuda_cflags),
                extra_ldflags=["-Wl,--no-undefined", *recipe.ldflags],
                build_directory=str(folder),
                is_python_module=False,
            )
    except RuntimeError as error:
        broken_tool = re.search(r"unsupported GNU version|Killed signal|File size limit|Ninja is required", str(error))
        failure = EnvironmentFailure if broken_tool or is_environmental(error) else BuildFailure
        raise failure(first_messages(str(error))) from None
    return next(folder.glob("*.so"))
