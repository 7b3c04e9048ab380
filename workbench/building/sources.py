"""Which files a kernel is made of, and their checksum."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from workbench.building.dependencies import PACKAGE as PACKAGE
from workbench.building.dependencies import dependencies
from workbench.building.imports import with_imports
from workbench.errors import BuildFailure

CUDA = PACKAGE / "cuda"
TRITON = PACKAGE / "triton_kernels"

_NATIVE = (".cu", ".cuh", ".cpp", ".cc", ".h", ".hpp")


def read_source(path: Path) -> str:
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise BuildFailure(
            f"{path.name} has zero bytes, as UTF-16 text does, and no compiler reads that: save it as UTF-8"
        )
    return text


def cuda_sources(library: str) -> list[Path]:
    """Those of one built-in op, and no other's, so that each op has a checksum of its own."""
    return sorted(
        path for folder in ("common", library) for path in (CUDA / folder).iterdir() if path.suffix in _NATIVE
    )


def emulator_sources() -> list[Path]:
    return sorted(path for path in (CUDA / "host").rglob("*") if path.is_file())


def triton_sources(library: str) -> list[Path]:
    return sorted(path for folder in ("common", library) for path in (TRITON / folder).glob("*.py"))


def with_dependencies(path: Path, flags: Sequence[str] = ()) -> list[Path]:
    """A user's file, and then every file of theirs that it includes or imports, directly or not."""
    found: list[Path] = []
    for source in with_imports(path):
        found += [source] if source.suffix.lower() == ".py" else dependencies(source, flags)
    return list(dict.fromkeys(found))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum(paths: Iterable[Path]) -> str:
    """SHA-256 over the files' names and contents, wherever they lie."""
    return hashlib.sha256(b"".join(os.fsencode(path.name) + sha256(path).encode() for path in paths)).hexdigest()
