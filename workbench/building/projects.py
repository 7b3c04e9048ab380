"""A user's native sources with their flags, and how nvcc builds them: a plain .cu file, or a PyTorch extension."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from workbench.building import libraries, narrow
from workbench.building.cache import Recipe
from workbench.building.dependencies import dependencies, include_folders, macros
from workbench.building.refusals import with_refusals
from workbench.building.sources import CUDA, read_source
from workbench.building.staging import Edit, copy_sources, quoted, search_flags, write_units
from workbench.building.syntax import without_comments

# torch switches these off for its own half types. A file that was written for plain nvcc expects them.
HALF_OPERATORS = [
    f"__CUDA_NO_{name}__" for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")
]

_TORCH_INCLUDE = re.compile(r'#\s*include\s*["<](torch|ATen|c10|THC|pybind11)/')
_CHOOSES_ARCHITECTURE = re.compile(r"--?(arch|gencode|gpu-architecture|generate-code)\b")
_COUNTED = ("__cudaPushCallConfiguration", "cudaLaunchKernelExC")  # by cuda/files/workbench/launch_count.h


@dataclass(frozen=True)
class Project:
    units: tuple[Path, ...]
    nvcc_flags: tuple[str, ...] = ()  # single words; -I, -D and -U are joined to their values
    cxx_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    name: str = "extension"  # as TORCH_EXTENSION_NAME
    uses_cuda: bool = True
    has_all_flags: bool = True  # not so for a .cu file alone, whose setup.py we have not seen

    @property
    def flags(self) -> tuple[str, ...]:
        return (*self.nvcc_flags, *self.cxx_flags)

    @functools.cached_property
    def _files_of(self) -> dict[Path, list[Path]]:
        return {unit: dependencies(unit, self.flags) for unit in self.units}

    @property
    def files(self) -> list[Path]:
        return [*dict.fromkeys(path for paths in self._files_of.values() for path in paths)]

    @functools.cached_property
    def code(self) -> str:
        return "\n".join(without_comments(read_source(path)) for path in self.files)

    @functools.cached_property
    def uses_torch(self) -> bool:
        return bool(_TORCH_INCLUDE.search(self.code))

    def attempts(self) -> list[bool]:
        """Whether each build in turn has the narrow stand-ins for torch's headers. The last one's word is final."""
        return [True, False] if self.uses_torch and narrow.may_serve(self.code) else [False]

    def inputs(self) -> list[Path]:
        """With ours that shape the build."""
        ours = [*(CUDA / "files").rglob("*.h"), *(CUDA / "narrow").rglob("*.h")]
        ours += [Path(__file__).with_name(f"{name}.py") for name in ("narrow", "refusals", "staging", "syntax")]
        return [*self.files, *sorted(ours), Path(__file__)]

    def search_flags(self, is_narrow: bool, for_nvcc: bool = False) -> list[str]:
        stand_ins = [CUDA / "files", *(["generated", CUDA / "narrow"] if is_narrow else [])]
        return [*(f"-I{folder}" for folder in stand_ins), *search_flags(self.flags, for_nvcc)]

    def stage(self, folder: Path, is_narrow: bool, edit: Edit, emulated: bool = False) -> list[Path]:
        """Returns the sources to compile."""
        refusals = with_refusals if self.uses_torch else str
        copy_sources(self.files, self.flags, folder, lambda text: edit(refusals(text)))
        if is_narrow:
            narrow.generate(self.code, folder / "generated")
        if is_narrow and not emulated:  # the emulator has the whole of it precompiled
            narrow.write_tensor(self.code, folder / "generated")

        def prelude(unit: Path) -> str:
            defines_operators = any("TORCH_LIBRARY" in read_source(path) for path in self._files_of[unit])
            return (
                f"#include <{'cuda_runtime.h' if emulated else 'workbench/launch_count.h'}>\n"
                "#include <workbench/refusals.h>\n"
                f"#undef TORCH_EXTENSION_NAME\n#define TORCH_EXTENSION_NAME {self.name}\n"
            ) + "#define WORKBENCH_DEFINES_OPERATORS\n" * defines_operators

        return write_units(self.units, folder, emulated, prelude)


def _own_flags(flags: tuple[str, ...], is_narrow: bool) -> list[str]:
    """Without the folders that `search_flags` stands for. torch's headers may need a later standard than is named."""
    searched = [f"-I{folder}" for folder in include_folders(flags)]
    dropped = [*searched, *(f"{dashes}std=c++{year}" for dashes in ("-", "--") for year in (11, 14, 17) if is_narrow)]
    return [flag for flag in flags if flag not in dropped]


def _architecture_flags(project: Project, architectures: tuple[str, ...]) -> list[str]:
    """torch leaves its own out if any flag has the letters "arch" in it, be it in a path."""
    if any(map(_CHOOSES_ARCHITECTURE.match, project.nvcc_flags)):
        return []
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(".", "")
    names = [f"{number}a" if f"{number}a" in listed else number for number in architectures]
    return [f"-gencode=arch=compute_{name},code=[sm_{name},compute_{name}]" for name in names]


def gpu_recipe(project: Project, architectures: tuple[str, ...], is_narrow: bool = False) -> Recipe:
    # Without the last, two builds of one file would share the static variables of its templates.
    host = [*libraries.header_flags(), "-fno-gnu-unique"]
    nvcc = [*project.search_flags(is_narrow, for_nvcc=True), *(f"-Xcompiler={flag}" for flag in host)]
    nvcc += ["-lineinfo", *_architecture_flags(project, architectures)]
    if not project.uses_torch:
        nvcc += ["-O3", *(f"-U{name}" for name in HALF_OPERATORS if f"-D{name}" not in macros(project.flags))]
    counts = [f"-Wl,--wrap={name}" for name in _COUNTED]
    return Recipe(
        project.name,
        project.inputs(),
        lambda folder: project.stage(folder, is_narrow, edit=str),
        architectures if project.uses_cuda else (),
        cflags=quoted([*project.search_flags(is_narrow), *host, *_own_flags(project.cxx_flags, is_narrow)]),
        cuda_cflags=quoted([*nvcc, *_own_flags(project.nvcc_flags, is_narrow)]),
        ldflags=quoted([*libraries.link_flags(project.link_flags), *counts]),
        binds_late=True,
        remembers_failure=is_narrow,
    )
