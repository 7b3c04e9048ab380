"""Which files a kernel is made of, and their checksum."""

import ast
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from workbench.building.dependencies import PACKAGE as PACKAGE
from workbench.building.dependencies import dependencies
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


def _named_in(path: Path) -> Iterator[str]:
    """Paths that a file may depend on: its includes, or its imports and the sources that it names."""
    if path.suffix.lower() != ".py":
        yield from map(str, dependencies(path))
        return
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return  # reported when the file is loaded
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = (getattr(node, "module", None) or "").split(".")
            for alias in node.names:
                parts = [part for part in [*package, *alias.name.split(".")] if part]
                for depth in range(1, len(parts) + 1):
                    yield from ("/".join(parts[:depth]) + tail for tail in (".py", "/__init__.py"))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(_NATIVE):
            yield node.value


def with_dependencies(path: Path) -> list[Path]:
    """A user's file, and then every file near it that it includes or imports, directly or not."""
    if path.suffix.lower() != ".py":
        return dependencies(path)
    found = [path]
    for source in found:
        for name in _named_in(source):
            for folder in (source.parent, path.parent):
                candidate = Path(os.path.normpath(folder / name))
                if os.path.isfile(candidate) and candidate not in found and not candidate.is_relative_to(PACKAGE):
                    found.append(candidate)
    return found


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum(paths: Iterable[Path]) -> str:
    """SHA-256 over the files' names and contents, wherever they lie."""
    return hashlib.sha256(b"".join(os.fsencode(path.name) + sha256(path).encode() for path in paths)).hexdigest()
