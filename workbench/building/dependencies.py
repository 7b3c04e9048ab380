"""Which of a user's files a CUDA or C++ source is made of. The compiler is asked, and torch is not imported."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

PACKAGE = Path(__file__).parents[1]

# A folder of headers that holds one of these is the toolkit's, torch's, Python's or the system's.
_LANDMARKS = ("cuda_runtime_api.h", "cub/cub.cuh", "ATen/ATen.h", "torch/all.h", "Python.h", "stdio.h")
_SEARCH_PATHS = ("CPATH", "CPLUS_INCLUDE_PATH")
_AS_NVCC = ("__CUDACC__", "__NVCC__", "__CUDACC_VER_MAJOR__=13", "CUDA_VERSION=13000", "CUDART_VERSION=13000")
# nvcc reads a file for the host and for the device. A run's checksums must not depend on which device that is.
_PASSES = ([], *([f"-D__CUDA_ARCH__={number}"] for number in (800, 900, 1000)))


def is_users(folder: Path) -> bool:
    """Whether the headers in a folder may be edited, and so are part of a kernel."""
    return not any(os.path.exists(folder / landmark) for landmark in _LANDMARKS)


def include_folders(flags: Sequence[str]) -> list[Path]:
    """The user's own, in the order in which they are searched."""
    named = [flag[2:] for flag in flags if flag.startswith("-I")]
    named += [folder for variable in _SEARCH_PATHS for folder in os.environ.get(variable, "").split(os.pathsep)]
    return [*filter(is_users, dict.fromkeys(Path(os.path.abspath(folder)) for folder in named if folder))]


def macros(flags: Sequence[str]) -> list[str]:
    return [flag for flag in flags if flag.startswith(("-D", "-U"))]


def dependencies(path: Path, flags: Sequence[str] = ()) -> list[Path]:
    """A source, and then the user's headers that it reads. One that is missing is left for the build to report.

    No toolkit is needed, and it takes milliseconds, since every header but the user's is skipped as missing.
    """
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if compiler is None:
        return [path]
    command = [compiler, "-x", "c++", "-nostdinc", "-M", "-MG", "-H", "-w", *(f"-D{name}" for name in _AS_NVCC)]
    command += [*macros(flags), *(f"-I{folder}" for folder in (*include_folders(flags), path.absolute().parent))]
    environment = {name: value for name, value in os.environ.items() if name not in _SEARCH_PATHS}
    found = [path]
    for definitions in _PASSES:
        listing = subprocess.run([*command, *definitions, path.absolute()], capture_output=True, env=environment).stderr
        found += [Path(os.path.normpath(os.fsdecode(name))) for name in re.findall(rb"(?m)^\.+ (.+)$", listing)]
    return [*dict.fromkeys(found)]


def users_files(paths: Iterable[Path]) -> list[Path]:
    """Of all that a compiler has read, what is neither ours nor part of a toolchain."""
    installed = (PACKAGE / "cuda").resolve(), Path(sys.prefix, "lib"), Path("/usr/include"), Path("/usr/lib")
    paths = [path for path in paths if not any(map(path.resolve().is_relative_to, installed))]
    foreign = {folder for folder in {folder for path in paths for folder in path.parents} if not is_users(folder)}
    return [path for path in paths if foreign.isdisjoint(path.parents)]
