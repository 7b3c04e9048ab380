"""A user's native sources with their flags, and how nvcc builds them: a plain .cu file, or a PyTorch extension."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from workbench.building import libraries, narrow
from workbench.building.cache import Recipe
from workbench.building.dependencies import dependencies, include_folders, macros
from workbench.building.sources import CUDA, read_source
from workbench.building.staging import Edit, copy_sources, quoted, search_flags, write_units
from workbench.building.syntax import closing, masked, without_comments

# torch switches these off for its own half types. A file that was written for plain nvcc expects them.
HALF_OPERATORS = [
    f"__CUDA_NO_{name}__" for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")
]

_TORCH_INCLUDE = re.compile(r'#\s*include\s*["<](torch|ATen|c10|THC|pybind11)/')
_CHECK = re.compile(r"\b(TORCH_CHECK(?:_VALUE|_TYPE)?|AT_ASSERTM?|TORCH_INTERNAL_ASSERT|AT_ERROR)(?=\s*\()")
_ABOUT_A_FAULT = re.compile(r"(?i)success|GetError|LastError|cuda error|\bfail|\b(err|error|status)\b\s*[=!,)]")
_CHOOSES_ARCHITECTURE = re.compile(r"--?(arch|gencode|gpu-architecture|generate-code)\b")
_COUNTED = ("__cudaPushCallConfiguration", "cudaLaunchKernelExC")  # by cuda/files/launch_count.h


@dataclass(frozen=True)
class Project:
    units: tuple[Path, ...]
    nvcc_flags: tuple[str, ...] = ()  # single words; -I, -D and -U are joined to their values
    cxx_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    name: str = "extension"  # as TORCH_EXTENSION_NAME
    uses_cuda: bool = True

    @property
    def flags(self) -> tuple[str, ...]:
        return (*self.nvcc_flags, *self.cxx_flags)

    @functools.cached_property
    def files(self) -> list[Path]:
        return [*dict.fromkeys(path for unit in self.units for path in dependencies(unit, self.flags))]

    @functools.cached_property
    def code(self) -> str:
        return "\n".join(without_comments(read_source(path)) for path in self.files)

    @property
    def uses_torch(self) -> bool:
        return bool(_TORCH_INCLUDE.search(self.code))

    def attempts(self) -> list[bool]:
        """Whether each build in turn has the narrow stand-ins for torch's headers. The last one's word is final."""
        return [True, False] if self.uses_torch and narrow.may_serve(self.code) else [False]

    def inputs(self) -> list[Path]:
        """With ours that shape the build."""
        ours = [*(CUDA / "files").rglob("*.h"), *(CUDA / "narrow").rglob("*.h")]
        ours += [Path(__file__).with_name(f"{name}.py") for name in ("projects", "narrow", "staging", "syntax")]
        return [*self.files, *sorted(ours)]

    def search_flags(self, is_narrow: bool) -> list[str]:
        stand_ins = [CUDA / "files", *(["generated", CUDA / "narrow"] if is_narrow else [])]
        return [*(f"-I{folder}" for folder in stand_ins), *search_flags(self.flags)]

    def stage(self, folder: Path, is_narrow: bool, emulation: Edit | None = None, prelude: str = "") -> list[Path]:
        edit = emulation or str
        copy_sources(
            self.files, self.flags, folder, lambda text: edit(with_refusals(text) if self.uses_torch else text)
        )
        if is_narrow:
            narrow.generate(self.code, folder / "generated")
        prelude += f"#undef TORCH_EXTENSION_NAME\n#define TORCH_EXTENSION_NAME {self.name}\n"
        return write_units(self.units, folder, emulation is not None, prelude)


def with_refusals(text: str) -> str:
    """Makes a failed check raise NotImplementedError, unless it is about the status of a call."""
    code = masked(text)

    def edit(check: re.Match[str]) -> str:
        arguments = text[check.end() : closing(code, code.index("(", check.end())) + 1]
        if code[check.start()] == " " or _ABOUT_A_FAULT.search(arguments):
            return check[0]
        if re.search(r"#\s*define\s+$", code[max(0, check.start() - 40) : check.start()]):
            return check[0]
        return "WORKBENCH_REFUSE" if check[0] == "AT_ERROR" else "WORKBENCH_REFUSE_UNLESS"

    return _CHECK.sub(edit, text)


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
    both = [*project.search_flags(is_narrow), "-include", str(CUDA / "files" / "refusals.h")]
    headers = libraries.header_flags()
    nvcc = [*both, "-lineinfo", *_architecture_flags(project, architectures), *(f"-Xcompiler={x}" for x in headers)]
    if not project.uses_torch:
        nvcc += ["-O3", *(f"-U{name}" for name in HALF_OPERATORS if f"-D{name}" not in macros(project.flags))]
    counts = [f"-Wl,--wrap={name}" for name in _COUNTED]
    return Recipe(
        project.name,
        project.inputs(),
        lambda folder: project.stage(folder, is_narrow, prelude="#include <launch_count.h>\n"),
        architectures if project.uses_cuda else (),
        cflags=quoted([*both, *headers, *_own_flags(project.cxx_flags, is_narrow)]),
        cuda_cflags=quoted([*nvcc, *_own_flags(project.nvcc_flags, is_narrow)]),
        ldflags=quoted([*libraries.link_flags(project.link_flags), *counts]),
        binds_late=True,
        remembers_failure=is_narrow,
    )
