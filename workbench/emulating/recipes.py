"""How g++ builds CUDA sources against cuda/host/."""

import os
import re
import subprocess
import sysconfig
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from workbench.building import libraries, narrow
from workbench.building.cache import Recipe, ask_ninja, cache_entry, first_messages
from workbench.building.dependencies import macros
from workbench.building.projects import HALF_OPERATORS, Project
from workbench.building.sources import CUDA, checksum, emulator_sources
from workbench.building.staging import copy_sources, quoted, search_flags, write_units
from workbench.emulating import rewriting
from workbench.errors import EnvironmentFailure

_STANDARD = "-std=c++20"
_PRECOMPILED = "workbench/precompiled.h"
# What an extension needs if its tensors are on the CPU.
WITHOUT_GPU = ["-DWORKBENCH_WITHOUT_GPU", f"-I{CUDA / 'host' / 'without_gpu'}"]


def _flags(headers: Sequence[Path] = ()) -> list[str]:
    triton = find_spec("triton")
    if triton is None or triton.origin is None:
        raise EnvironmentFailure("the emulator takes NVIDIA's headers from Triton's wheel: pip install triton")
    return [
        *(_STANDARD, "-O1", "-w", "-DWORKBENCH_EMULATED", "-fno-strict-aliasing", "-fwrapv"),
        *("-fpermissive", "-Wno-narrowing"),  # nvcc lets such things pass in device code
        *(f"-I{path}" for path in (CUDA / "host", *headers, Path(triton.origin).parent / "backends/nvidia/include")),
        # g++ then calls cuda/host/emulator/hooks.h at a misaligned access, at a bad index, and before each write.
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
    """Leaves a precompiled header in the folder, with most of what an extension's build would read."""
    with cache_entry("precompiled", flags, checksum(ours)) as entry:
        if not (built := entry / "precompiled.h.gch").exists():
            narrow.write_operator("empty_like", entry)
            system = narrow.ATEN.parent, sysconfig.get_path("include", scheme="posix_prefix")
            command = [os.environ.get("CXX", "c++"), "-x", "c++-header", "-fPIC", *flags, f"-I{entry}"]
            command += [f"-I{CUDA / 'narrow'}", *(f"-isystem{path}" for path in system)]
            command += [str(CUDA / "narrow" / _PRECOMPILED), "-o", str(entry / "unfinished")]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise EnvironmentFailure(f"g++ cannot read torch's headers: {first_messages(done.stderr)}")
            (entry / "unfinished").rename(built)
        (folder / _PRECOMPILED).parent.mkdir()
        (folder / f"{_PRECOMPILED}.gch").symlink_to(built)


def _stand_in_for_the_rest(library: Path) -> None:
    """Links it again, with a function that makes the call `unsupported` for each of NVIDIA's that it lacks.

    A file then runs if only its harness calls cuBLAS. Nor can a call reach the real library, which torch has loaded.
    """
    listed = subprocess.run(
        ["nm", "--dynamic", "--undefined-only", library], capture_output=True, text=True, check=True
    )
    if lacking := re.findall(r"(?m) U ((?:cu|nccl)[a-z]*[A-Z]\w*)", listed.stdout):
        functions = "".join(f'int {name}() {{ emulator_lacks("{name}"); return 0; }}\n' for name in lacking)
        library.with_name("lacking.cpp").write_text(
            f'extern "C" {{\nvoid emulator_lacks(const char*);\n{functions}}}\n'
        )
        link = ask_ninja(library.parent, "commands").splitlines()[-1]
        subprocess.run(f"{link} -fPIC lacking.cpp", shell=True, cwd=library.parent, check=True)


def project_recipe(project: Project, is_narrow: bool) -> Recipe:
    # Triton's headers may be older than those of cuBLAS and its like expect.
    has_library = re.search(r"include\s*.cu(blas|dnn|rand|fft|solver|sparse)", project.code)
    headers = libraries.runtime_headers() if has_library else []
    own, edit, first = [*_flags(headers), *libraries.header_flags(headers)], rewriting.rewrite, []
    if project.uses_torch:
        own += [f"-D{name}" for name in HALF_OPERATORS if f"-U{name}" not in project.nvcc_flags]
        own += ["-DTORCH_API_INCLUDE_EXTENSION_H", *WITHOUT_GPU]
        edit, first = rewriting.rewrite_extension, ["-include", _PRECOMPILED if is_narrow else "emulator/torch_types.h"]

    def stage(folder: Path) -> list[Path]:
        sources = project.stage(folder, is_narrow, edit, emulated=True)
        if is_narrow:
            _precompile(own, [*emulator_sources(), *sorted((CUDA / "narrow").rglob("*.h"))], folder)
        return sources

    return replace(
        emulated_recipe(f"{project.name}_emulated", [*project.inputs(), Path(__file__)], ()),
        sources=stage,
        cflags=quoted([*own, *project.search_flags(is_narrow), *first, *macros(project.flags)]),
        binds_late=True,
        after_linking=_stand_in_for_the_rest,
        remembers_failure=is_narrow,
    )
