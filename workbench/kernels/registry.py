"""The kernels that can enter a run, described without loading them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from pathlib import Path

from workbench.building.sources import PACKAGE, checksum, cuda_sources, triton_sources, with_dependencies
from workbench.errors import UsageError
from workbench.kernels.conventions import Conventions
from workbench.ops import BUILT_IN_OPS, DEFAULT_OP
from workbench.ops.outline import MAX_WIDTH as MAX_WIDTH

MAX_FILE_BYTES = 4 << 20


class Origin(StrEnum):
    OURS = auto()
    PYTORCH = auto()
    PEER = auto()
    FILE = auto()


@dataclass(frozen=True)
class Entry:
    name: str
    origin: Origin
    language: str = ""
    strategy: str = ""
    path: str = ""  # of a user's file, as it was typed
    key: str | None = None  # in that file's KERNELS
    function: str = ""  # in that file, if it was given as FILE:NAME
    library: str = BUILT_IN_OPS[DEFAULT_OP]  # the folder of a built-in op's kernels; none for an op's file
    flags: tuple[str, ...] = ()  # for its compiler: -IDIR, -DNAME=VALUE, and any other for nvcc alone
    macros: str = ""  # those of a sweep, with their values in this build
    conventions: Conventions = field(default_factory=Conventions)

    @property
    def typed(self) -> str:
        return f"{self.path}:{self.function}" if self.function else self.path

    @property
    def is_cuda(self) -> bool:
        return self.language == "CUDA" or self.path.lower().endswith(".cu")

    @property
    def is_python_file(self) -> bool:
        return self.path.lower().endswith(".py")

    @property
    def includes(self) -> list[str]:
        return [flag.removeprefix("-I") for flag in self.flags if flag.startswith("-I")]

    def located(self, paths: Mapping[str, str] | None = None) -> "Entry":
        """With its file and its folders of headers where `paths` has them, or else where they lie from here."""

        def place(typed: str) -> str:
            return paths[typed] if paths else str(Path(typed).resolve())

        flags = tuple(f"-I{place(flag[2:])}" if flag.startswith("-I") else flag for flag in self.flags)
        return replace(self, path=place(self.path), flags=flags) if self.path else self

    def expanded(self, keys: Sequence[str]) -> list["Entry"]:
        """An entry for each key of its file's KERNELS, or itself if there are none."""
        return [replace(self, name=f"{self.name}:{key}", key=key) for key in keys] or [self]


OURS = {
    entry.name: entry
    for entry in (
        Entry("cuda_fused", Origin.OURS, "CUDA", "fused"),
        Entry("cuda_two_stage", Origin.OURS, "CUDA", "two_stage"),
        Entry("triton_fused", Origin.OURS, "Triton", "fused"),
        Entry("triton_two_stage", Origin.OURS, "Triton", "two_stage"),
    )
}
DEFAULT = {**OURS, "torch": Entry("torch", Origin.PYTORCH)}
PEERS = {name: Entry(name, Origin.PEER) for name in ("torch_compile", "liger", "cudnn")}
BUILT_IN = {**DEFAULT, **PEERS}
RESERVED = {*BUILT_IN, "auto", "floor", "twin"}


def source_files(entry: Entry) -> list[Path]:
    if entry.origin == Origin.FILE:
        return with_dependencies(Path(entry.path).resolve(), entry.located().flags)
    if entry.origin == Origin.OURS:
        return (cuda_sources if entry.language == "CUDA" else triton_sources)(entry.library)
    if not entry.library:
        return [PACKAGE / "kernels" / "reference.py"]
    return [PACKAGE / "kernels" / entry.library / ("peers.py" if entry.origin == Origin.PEER else "pytorch.py")]


def has_own_cuda(entry: Entry) -> bool:
    """Whether it is a user's CUDA file, or a Python file that may build one."""
    return bool(entry.path) and (
        entry.is_cuda or any(b"cpp_extension" in each.read_bytes() for each in source_files(entry))
    )


def source_checksum(entry: Entry) -> str:
    return checksum(source_files(entry))


def check_file(path: Path, suffixes: Sequence[str], noun: str) -> None:
    if not path.is_file():
        raise UsageError(f"{path} is a folder; name the files in it" if path.is_dir() else f"{path}: no such file")
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{path}: {noun} is a {' or a '.join(suffixes)} file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for {noun}'s file")


def _split(typed: Path) -> tuple[Path, str]:
    """`file.py:name` into its parts."""
    file, _, function = str(typed).rpartition(":")
    return (Path(file), function) if file.lower().endswith((".py", ".cu")) and not typed.exists() else (typed, "")


def file_entries(paths: Sequence[Path]) -> list[Entry]:
    """An entry for each file, named by its stem, or by as much more of its path as tells it apart."""
    parts = [_split(path) for path in paths]
    for path, _ in parts:
        if not path.suffix and not path.exists():
            raise UsageError(
                f"{path}: no such file; built-in kernels go after --only, and lists take commas: bf16,fp16"
            )
        check_file(path, (".py", ".cu"), "a kernel")
    spellings = {}
    for (real, function), path in {(path.resolve(), function): path for path, function in parts}.items():
        names = [path.stem, path.name, f"{real.parent.name}/{path.stem}", f"{real.parent.name}/{path.name}", str(real)]
        spellings[path, function] = [f"{name}:{function}" if function else name for name in names]
    uses = Counter(name for names in spellings.values() for name in set(names))
    entries = []
    for (path, function), names in spellings.items():
        name = next(name for name in names if uses[name] == 1 and name not in RESERVED)
        entries.append(Entry(name, Origin.FILE, path=str(path), function=function))
    return entries
