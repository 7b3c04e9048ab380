"""Copies sources into a build's folder, where they can be edited on their way to the compiler.

ninja and the shell then never see a user's file name, while compiler messages still give it.
"""

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from workbench.building.dependencies import include_folders
from workbench.building.sources import read_source

Edit = Callable[[str], str]  # every line must keep its number

_ABSOLUTE_INCLUDE = re.compile(r'(#\s*include\s*["<])(/[^">]+)')


def _mirror(path: Path, folder: Path) -> Path:
    """Where a file's copy lies. The whole path is kept, so that relative includes still work."""
    return folder / "mirror" / path.relative_to(path.anchor)


def search_flags(flags: Sequence[str], for_nvcc: bool = False) -> list[str]:
    """Each folder's copies, and then the folder itself, for a header that only the real build turns out to read."""
    *named, beside = (f"searched-{index}" for index in range(len(include_folders(flags)) + 1))
    # A file beside the source must not hide a system header of its name.
    quoted_only = [f"{'-Xcompiler=' * for_nvcc}-iquote{name}" for name in (beside, f"{beside}-itself")]
    return [*(f"-I{name}" for name in (*named, beside)), *(f"-I{name}-itself" for name in named), *quoted_only]


def quoted(flags: Sequence[str]) -> list[str]:
    """For ninja, and then for the shell."""
    return [shlex.quote(flag).replace("$", "$$") for flag in flags]


def copy_sources(files: Sequence[Path], flags: Sequence[str], folder: Path, edit: Edit) -> None:
    """`search_flags` finds the copies. Last in their order is the folder of the first file."""

    def to_copy(include: re.Match[str]) -> str:
        return f"{include[1]}{_mirror(Path(include[2]), folder)}" if Path(include[2]) in files else include[0]

    for path in files:
        text = edit(_ABSOLUTE_INCLUDE.sub(to_copy, read_source(path)))
        name = str(path).replace("\\", "\\\\").replace('"', '\\"')
        copy = _mirror(path, folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(f'#line 1 "{name}"\n{text}\n', "utf-8", "surrogateescape")
    for index, searched in enumerate([*include_folders(flags), files[0].parent]):
        _mirror(searched, folder).mkdir(parents=True, exist_ok=True)
        (folder / f"searched-{index}").symlink_to(_mirror(searched, folder))
        (folder / f"searched-{index}-itself").symlink_to(searched)


def is_cuda(unit: Path) -> bool:
    return unit.suffix.lower() in (".cu", ".cuh")


def write_units(
    units: Sequence[Path], folder: Path, emulated: bool, prelude: Callable[[Path], str] = lambda _: ""
) -> list[Path]:
    """A plainly named source for each of `units`, which have been copied."""
    sources = []
    for index, unit in enumerate(units):
        copy = _mirror(unit, folder)
        (folder / f"beside-{index}").symlink_to(copy.parent)
        copy.with_name(f"unit-{index}.inc").symlink_to(copy)
        implicit = "#include <cstdint>\n#include <cuda_runtime.h>\n" if is_cuda(unit) else ""
        sources.append(folder / f"unit-{index}{'.cu' if is_cuda(unit) and not emulated else '.cpp'}")
        sources[-1].write_text(f'{implicit}{prelude(unit)}#include "beside-{index}/unit-{index}.inc"\n')
    return sources
