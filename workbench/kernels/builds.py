"""How users' files are to be built: the compiler's flags, and a sweep over the values of macros."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from workbench.building.sources import read_source
from workbench.errors import UsageError
from workbench.kernels.registry import Entry, source_files

MAX_BUILDS = 256  # of one file

Macros = Mapping[str, Sequence[str]]  # the values of each; none for a bare -D NAME


def _define(name: str, value: str | None) -> str:
    return f"-D{name}" if value is None else f"-D{name}={value}"


def _mentions(entry: Entry, macro: str) -> bool:
    return any(re.search(rf"\b{macro}\b", read_source(path)) for path in source_files(entry))


def _builds(entry: Entry, swept: Macros) -> list[Entry]:
    """One for each combination of the values of those macros that the file names."""
    own = {name: values for name, values in swept.items() if _mentions(entry, name)}
    if (count := math.prod(map(len, own.values()))) > MAX_BUILDS:
        raise UsageError(f"the values of -D make {count} builds of {entry.path}, and the limit is {MAX_BUILDS}")
    builds = []
    for values in itertools.product(*own.values()) if own else ():
        chosen = list(zip(own, values, strict=True))
        label = ",".join(f"{name}={value}" for name, value in chosen)
        flags = (*entry.flags, *itertools.starmap(_define, chosen))
        builds.append(replace(entry, name=f"{entry.name}:{label}", flags=flags, macros=label))
    return builds or [entry]


def with_flags(
    entries: Sequence[Entry], includes: Sequence[Path], macros: Macros, others: Sequence[str]
) -> list[Entry]:
    for folder in includes:
        if not folder.is_dir():
            raise UsageError(f"-I {folder}: no such folder")
    swept = {name: values for name, values in macros.items() if len(values) > 1}
    fixed = [_define(name, next(iter(values), None)) for name, values in macros.items() if name not in swept]
    flags = (*(f"-I{folder}" for folder in includes), *fixed, *others)
    if (flags or swept) and not entries:
        raise UsageError("-I, -D and --nvcc-flag are for your own files, and none was given")
    flagged = [replace(entry, flags=flags) for entry in entries]
    for name in swept:
        if not any(_mentions(entry, name) for entry in flagged):
            raise UsageError(f"-D {name} has several values, but none of the files uses that macro")
    return [build for entry in flagged for build in _builds(entry, swept)]
