"""Finds the compilers, and says what to do when one is missing or too old."""

import functools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from workbench.errors import EnvironmentFailure

_GET_NVCC = "install the CUDA toolkit {} (developer.nvidia.com/cuda-downloads), then put nvcc on PATH or set CUDA_HOME"


@dataclass(frozen=True)
class Nvcc:
    home: Path
    version: str
    architectures: tuple[str, ...]  # "80", "90", ...

    @property
    def path(self) -> Path:
        return self.home / "bin" / "nvcc"

    def header_flags(self) -> list[str]:
        """For g++, which torch points at HOME/include alone. conda keeps the headers under targets/."""
        if (self.home / "include" / "cuda_runtime.h").exists():
            return []
        return [f"-isystem{path.parent}" for path in self.home.glob("targets/*/include/cuda_runtime.h")]

    def link_flags(self, scratch: Path) -> list[str]:
        """torch links with -lcudart, but pip's runtime has no name without a version. So it is given one."""
        found = sorted(self.home.glob("lib*/libcudart.so*"))
        if not found or any(path.name == "libcudart.so" for path in found):
            return []
        scratch.mkdir()
        (scratch / "libcudart.so").symlink_to(found[0])
        return [f"-L{scratch}"]


def _output(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False).stdout


def find_tool(name: str) -> str | None:
    """A program of the CUDA toolkit. CUDA_HOME, if set, is the only place looked in."""
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which(name, path=Path(home) / "bin")
    return shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")


@functools.cache
def _describe_nvcc(program: str) -> Nvcc | None:
    version = re.search(r"release (\d+\.\d+)", _output(program, "--version"))
    if version is None:
        return None
    # The nvcc on PATH may be a wrapper script, from which torch would guess the wrong toolkit.
    here = re.search(r"_HERE_=(.*)", _output(program, "--dryrun", "-c", "empty.cu"))
    home = Path(here[1] if here else Path(program).parent).resolve().parent
    return Nvcc(home, version[1], tuple(re.findall(r"sm_(\d+)", _output(program, "--list-gpu-code"))))


def find_nvcc() -> Nvcc | None:
    program = find_tool("nvcc")
    return _describe_nvcc(program) if program else None


def require_nvcc(architectures: tuple[str, ...], torch_cuda: str | None) -> Nvcc:
    """An nvcc that can build for these architectures, and for a torch built with that CUDA version."""
    if torch_cuda is None:
        raise EnvironmentFailure("this torch was built without CUDA; install a CUDA build (pytorch.org/get-started)")
    nvcc, cure = find_nvcc(), _GET_NVCC.format(torch_cuda)
    if nvcc is None:
        raise EnvironmentFailure(f"no nvcc was found, and torch was built with CUDA {torch_cuda}: {cure}")
    if nvcc.version.split(".")[0] != torch_cuda.split(".")[0]:
        raise EnvironmentFailure(f"nvcc is CUDA {nvcc.version}, but torch was built with CUDA {torch_cuda}: {cure}")
    for architecture in architectures:
        if architecture not in nvcc.architectures:
            raise EnvironmentFailure(
                f"nvcc {nvcc.version} cannot build for sm_{architecture}, and torch was built with CUDA "
                f"{torch_cuda}: {_GET_NVCC.format('that knows this GPU')}"
            )
    return nvcc


def require_cxx() -> str:
    """The first line of the host compiler's version."""
    name = os.environ.get("CXX", "c++")
    version = _output(name, "--version").partition("\n")[0] if shutil.which(name) else ""
    if not version:
        raise EnvironmentFailure(f"no working C++ compiler `{name}` was found: install g++ (apt install g++)")
    return version
