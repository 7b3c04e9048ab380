"""cuBLAS, cuDNN and their like, from the wheels that torch has installed. A toolkit may lack them."""

import functools
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

_LINKED = ("cublas", "cublasLt", "cudnn", "curand", "cufft", "cusolver", "cusparse", "nvrtc")


@functools.cache
def _in_wheels(pattern: str) -> list[Path]:
    spec = find_spec("nvidia")
    folders = (spec and spec.submodule_search_locations) or []
    return sorted(path for folder in folders for path in Path(folder).glob(f"*/{pattern}"))


def runtime_headers() -> list[Path]:
    """Of the version that the libraries' headers were written for."""
    return [path.parent for path in _in_wheels("include/cuda_runtime_api.h")]


def header_flags(searched: Collection[Path] = ()) -> list[str]:
    """For g++. The toolkit's own headers come first. A folder that is `searched` already would lose its place."""
    return [f"-idirafter{folder}" for folder in _in_wheels("include") if folder not in searched]


def link_flags(asked: tuple[str, ...]) -> list[str]:
    """A plain file has no way to ask for a library, so each is linked if it is used."""
    found = {f"-l{name}": path for name in _LINKED for path in _in_wheels(f"lib/lib{name}.so.*")}
    folders = sorted({path.parent for path in found.values()})
    # The driver's library is loaded beforehand, and need not be here to build.
    others = [flag for flag in asked if flag not in found and flag != "-lcuda"]
    return [*others, "-Wl,--as-needed", *map(str, found.values()), *(f"-Wl,-rpath,{folder}" for folder in folders)]
