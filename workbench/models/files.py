"""Finds a model's files, downloading them if need be, and makes sure that the weights are whole."""

import codecs
import json
import re
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors import SafetensorError, safe_open

from workbench.building.sources import sha256
from workbench.errors import EnvironmentFailure, UsageError

_SETTINGS = ["*.json", "*.txt", "*.model", "*.jinja"]  # never a repository's Python


def locate(model: str, with_weights: bool) -> Path:
    folder = Path(model).expanduser()
    if folder.name == "config.json":
        folder = folder.parent
    if not folder.is_dir():
        name = model.strip().removeprefix("https://huggingface.co/").rstrip("/")
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
            raise UsageError(f"{model} is neither a folder nor a model's name, such as Qwen/Qwen2.5-1.5B")
        try:
            patterns = [*_SETTINGS, "model*.safetensors"] if with_weights else _SETTINGS
            folder = Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
        except Exception as error:
            raise EnvironmentFailure(f"{model} is no folder, and cannot be downloaded: {error}") from None
    if not (folder / "config.json").is_file():
        raise EnvironmentFailure(f"{folder / 'config.json'} is missing")
    for path in folder.glob("*.json"):
        with path.open("rb") as file:
            if file.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise UsageError(
                    f"{path} starts with a byte order mark, which transformers refuses; save it as UTF-8 without one"
                )
    return folder


def revision(folder: Path) -> str:
    """The hub's cache names a snapshot after its commit."""
    return folder.name if folder.parent.name == "snapshots" else "none: a local folder"


def _weight_files(folder: Path) -> list[Path]:
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists() or not index.exists():
        return [single]
    try:
        return [folder / name for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]
    except (ValueError, KeyError) as error:
        raise EnvironmentFailure(f"{index} is damaged: {error}") from None


def weight_checksums(folder: Path) -> dict[str, str]:
    checksums = {}
    for path in _weight_files(folder):
        if not path.is_file():
            raise EnvironmentFailure(f"{path} is missing; only safetensors are read, and --random-weights needs none")
        try:
            safe_open(path, "numpy")
        except SafetensorError as error:
            raise EnvironmentFailure(f"{path} is truncated or damaged: {error}") from None
        checksums[path.name] = sha256(path)
        # The hub's cache links a large file to a blob named after its SHA-256. What that links to has another name.
        published = path.readlink().name if path.is_symlink() else ""
        if re.fullmatch(r"[0-9a-f]{64}", published) and published != checksums[path.name]:
            raise EnvironmentFailure(f"{path} has been altered since it was downloaded; delete {path.resolve()}")
    return checksums
