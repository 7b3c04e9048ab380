"""How g++ builds CUDA sources against cuda/host/."""

import os
import subprocess
import sysconfig
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from workbench.building import narrow
from workbench.building.cache import Recipe, cache_entry, first_messages
from workbench.building.dependencies import macros
from workbench.building.projects import HALF_OPERATORS, Project
from workbench.building.sources import CUDA, checksum, emulator_sources
from workbench.building.staging import copy_sources, quoted, search_flags, write_units
from workbench.emulating import rewriting
from workbench.errors import EnvironmentFailure

_STANDARD = "-std=c++20"


def _flags() -> list[str]:
    triton = find_spec("triton")
    if triton is None or triton.origin is None:
        raise EnvironmentFailure("the emulator takes NVIDIA's headers from Triton's wheel: pip install triton")
    return [
        *("-O1", "-w", "-DWORKBENCH_EMULATED", "-fno-strict-aliasing"),
        *(f"-I{path}" for path in (CUDA / "host", Path(triton.origin).parent / "backends" / "nvidia" / "include")),
        # g++ then calls cuda/host/hooks.h at a misaligned access, at a bad index, and before each write.
        *("-fsanitize=alignment,bounds,thread", "--param=tsan-instrument-func-entry-exit=0"),
        "--param=tsan-distinguish-volatile=1",
        "-U_FORTIFY_SOURCE",  # which forbids a jump to another stack
        "-fno-gnu-unique",  # or two libraries would share their shared memory
    ]


def emulated_recipe(name: str, files: Sequence[Path], units: Sequence[Path]) -> Recipe:
    def stage(folder: Path) -> list[Path]:
        copy_sources([*dict.fromkeys([*units, *files])], (), folder, rewriting.rewrite)
        return write_units(units, folder, emulated=True)

    inputs = [*files, *emulator_sources(), Path(rewriting.__file__)]
    return Recipe(name, inputs, stage, cflags=quoted([*_flags(), *search_flags(())]), ldflags=["-Wl,-Bsymbolic"])


def _precompile(flags: Sequence[str], ours: Sequence[Path], folder: Path) -> None:
    """Leaves `precompiled.h.gch` in the folder. It holds most of what an extension's build would read."""
    with cache_entry("precompiled", flags, checksum(ours)) as entry:
        if not (built := entry / "precompiled.h.gch").exists():
            narrow.write_operator("empty_like", entry)
            system = narrow.ATEN.parent, sysconfig.get_path("include", scheme="posix_prefix")
            command = [os.environ.get("CXX", "c++"), "-x", "c++-header", "-fPIC", *flags, f"-I{entry}"]
            command += [f"-I{CUDA / 'narrow'}", *(f"-isystem{path}" for path in system)]
            command += [str(CUDA / "narrow" / "precompiled.h"), "-o", str(entry / "unfinished")]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise EnvironmentFailure(f"g++ cannot read torch's headers: {first_messages(done.stderr)}")
            (entry / "unfinished").rename(built)
        (folder / built.name).symlink_to(built)


def project_recipe(project: Project, is_narrow: bool) -> Recipe:
    own, edit, first = [*_flags(), _STANDARD], rewriting.rewrite, []
    if project.uses_torch:
        own += [f"-D{name}" for name in HALF_OPERATORS if f"-U{name}" not in project.nvcc_flags]
        own += ["-DTORCH_API_INCLUDE_EXTENSION_H"]
        edit, first = rewriting.rewrite_extension, ["-include", "precompiled.h" if is_narrow else "torch_types.h"]

    def stage(folder: Path) -> list[Path]:
        if is_narrow:
            _precompile(own, [*emulator_sources(), *sorted((CUDA / "narrow").rglob("*.h"))], folder)
        return project.stage(folder, is_narrow, edit, "#include <cuda_runtime.h>\n#include <refusals.h>\n")

    recipe = emulated_recipe(f"{project.name}_emulated", project.inputs(), ())
    cflags = quoted([*own, *project.search_flags(is_narrow), *first, *macros(project.flags)])
    return replace(recipe, sources=stage, cflags=cflags, binds_late=project.uses_torch, remembers_failure=is_narrow)
