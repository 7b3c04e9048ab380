"""Files of real inputs: safetensors with `x` and `weight`, or with `NAME.x` and `NAME.weight` for many norms."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.errors import EnvironmentFailure, UsageError
from workbench.ops.shapes import Shape

if TYPE_CHECKING:
    from torch import Tensor

    from workbench.ops.op import Inputs

FORMAT = 1
MAX_NORMS = 4096
_DTYPES = {"F32": "fp32", "BF16": "bf16", "F16": "fp16"}


@dataclass(frozen=True)
class Capture:
    name: str
    shape: Shape
    dtype: str
    eps: float | None = None  # None where the file does not say
    rounding: str | None = None


def _key(name: str, part: str) -> str:
    return f"{name}.{part}" if name else part


@contextmanager
def _opened(path: Path, framework: str) -> Iterator[Any]:
    try:
        from safetensors import SafetensorError, safe_open
    except ImportError:
        raise EnvironmentFailure('reading inputs needs safetensors: pip install ".[models]"') from None
    try:
        with safe_open(path, framework) as file:  # type: ignore[no-untyped-call]
            yield file
    except (SafetensorError, OSError) as error:
        raise EnvironmentFailure(f"{path} cannot be read as safetensors: {error}") from None


def _data_checksum(path: Path, norms: str) -> str:
    """SHA-256 of the norms' settings and of everything after the file's header."""
    with path.open("rb") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        return hashlib.file_digest(file, lambda: hashlib.sha256(norms.encode())).hexdigest()


def save_inputs(path: Path, tensors: Mapping[Capture, tuple["Tensor", "Tensor"]]) -> None:
    from safetensors.torch import save_file

    named = {
        _key(capture.name, part): tensor.detach().cpu().contiguous().clone()
        for capture, pair in tensors.items()
        for part, tensor in zip(("x", "weight"), pair, strict=True)
    }
    norms = json.dumps({capture.name: {"eps": capture.eps, "rounding": capture.rounding} for capture in tensors})
    save_file(named, path)  # the checksum is of the bytes as the library lays them out
    save_file(named, path, {"workbench": str(FORMAT), "norms": norms, "sha256": _data_checksum(path, norms)})


def _describe(file: Any, path: Path, name: str, settings: Mapping[str, Any]) -> Capture:
    if _key(name, "weight") not in file.keys():  # noqa: SIM118
        raise UsageError(f"{path} has {_key(name, 'x')} but no {_key(name, 'weight')}")
    x, weight = (file.get_slice(_key(name, part)) for part in ("x", "weight"))
    *leading, width = x.get_shape() or [0]
    if x.get_dtype() not in _DTYPES or not math.prod(leading) * width:
        raise UsageError(f"{path}: {_key(name, 'x')} is {x.get_dtype()} {x.get_shape()}; it needs F32, BF16 or F16 values")
    if math.prod(weight.get_shape()) != width:
        raise UsageError(f"{path}: {_key(name, 'weight')} has shape {weight.get_shape()} but x has width {width}")
    shape = Shape(math.prod(leading), width)
    return Capture(name, shape, _DTYPES[x.get_dtype()], settings.get("eps"), settings.get("rounding"))


def list_captures(path: Path) -> list[Capture]:
    """What the file holds. One that was written by `save_inputs` must match its checksum."""
    if not path.is_file():
        raise EnvironmentFailure(f"{path}: no such file")
    with _opened(path, "numpy") as file:
        metadata, norms = file.metadata() or {}, {}
        if "workbench" in metadata:
            if metadata["workbench"] != str(FORMAT):
                raise UsageError(f"{path} has format {metadata['workbench']}, and this version reads {FORMAT}")
            if metadata.get("sha256") != _data_checksum(path, metadata.get("norms", "")):
                raise EnvironmentFailure(f"{path} has been altered: it does not match its checksum")
            norms = json.loads(metadata["norms"])
        names = list(norms) or [key[:-2] for key in file.keys() if key == "x" or key.endswith(".x")]  # noqa: SIM118
        if not 0 < len(names) <= MAX_NORMS:
            raise UsageError(f"{path} must hold tensors named x and weight, for 1 to {MAX_NORMS} norms")
        return [_describe(file, path, name, norms.get(name, {})) for name in names]


def load_inputs(path: Path, name: str, like: "Inputs") -> "Inputs":
    """`like` with the stored x and weight in place of its own, in its dtype and cut to its rows."""
    with _opened(path, "pt") as file:
        x, weight = (file.get_tensor(_key(name, part)) for part in ("x", "weight"))
    rows = x.reshape(-1, x.shape[-1])[: len(like.x)]
    return replace(like, rows={**like.rows, "x": rows.to(like.x)}, weight=weight.flatten().to(like.weight))
