"""The kernels that can enter a run, described without loading them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.building.sources import PACKAGE, checksum, cuda_sources, triton_sources, with_dependencies
from workbench.errors import UsageError

MAX_FILE_BYTES = 4 << 20
MAX_WIDTH = 1 << 30  # columns are counted in 32 bits; offsets have 64


@dataclass(frozen=True)
class Entry:
    name: str
    origin: str  # ours, pytorch, peer or file
    language: str = ""
    strategy: str = ""
    path: str = ""  # of a user's file, as it was typed
    key: str | None = None  # in that file's KERNELS

    @property
    def is_cuda(self) -> bool:
        return self.language == "CUDA" or self.path.lower().endswith(".cu")

    @property
    def is_python_file(self) -> bool:
        return self.path.lower().endswith(".py")

    def expanded(self, keys: Sequence[str]) -> list["Entry"]:
        """An entry for each key of its file's KERNELS, or itself if there are none."""
        return [replace(self, name=f"{self.name}:{key}", key=key) for key in keys] or [self]


OURS = {
    entry.name: entry
    for entry in (
        Entry("cuda_fused", "ours", "CUDA", "fused"),
        Entry("cuda_two_stage", "ours", "CUDA", "two_stage"),
        Entry("triton_fused", "ours", "Triton", "fused"),
        Entry("triton_two_stage", "ours", "Triton", "two_stage"),
    )
}
DEFAULT = {**OURS, "torch": Entry("torch", "pytorch")}
PEERS = {name: Entry(name, "peer") for name in ("torch_compile", "liger", "cudnn")}
BUILT_IN = {**DEFAULT, **PEERS}
RESERVED = {*BUILT_IN, "auto", "floor", "twin"}


def source_files(entry: Entry) -> list[Path]:
    if entry.origin == "file":
        return with_dependencies(Path(entry.path).resolve())
    if entry.origin == "ours":
        return cuda_sources("rms_norm") if entry.language == "CUDA" else triton_sources("rms_norm")
    return [PACKAGE / "kernels" / "rms_norm" / ("peers.py" if entry.origin == "peer" else "pytorch.py")]


def source_checksum(entry: Entry) -> str:
    return checksum(source_files(entry))


def file_entries(paths: Sequence[Path]) -> list[Entry]:
    """An entry for each file, named by its stem, or by as much more of its path as tells it apart."""
    for path in paths:
        if not path.suffix and not path.exists():
            raise UsageError(
                f"{path}: no such file; built-in kernels go after --only, and lists take commas: bf16,fp16"
            )
        if not path.is_file():
            raise UsageError(f"{path} is a folder; name the files in it" if path.is_dir() else f"{path}: no such file")
        if path.suffix.lower() not in (".py", ".cu"):
            raise UsageError(f"{path}: a kernel is a .py or a .cu file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a kernel's file")
    unique = {path.resolve(): path for path in paths}
    spellings = {
        path: [path.stem, path.name, f"{real.parent.name}/{path.stem}", f"{real.parent.name}/{path.name}", str(real)]
        for real, path in unique.items()
    }
    uses = Counter(name for names in spellings.values() for name in set(names))
    return [
        Entry(next(name for name in names if uses[name] == 1 and name not in RESERVED), "file", path=str(path))
        for path, names in spellings.items()
    ]
