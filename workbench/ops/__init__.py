"""What is computed: an op's inputs, its reference, and how far from that a result may be. Imports no torch."""

import re
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.ops.outline import Options, Outline

if TYPE_CHECKING:
    from workbench.ops.description import Op

# Each built-in op, and the folder whose outline.py and op.py describe it.
BUILT_IN_OPS = {
    "rms_norm": "rms_norm",
    "add_rms_norm": "rms_norm",
    "layer_norm": "layer_norm",
    "softmax": "softmax",
    "cross_entropy": "cross_entropy",
}
DEFAULT_OP = "rms_norm"

# A run's label is its op's name, and " backward" for the gradients. These three have shorter ones.
SHORT_LABELS = {"forward": "rms_norm", "backward": "rms_norm backward", "add": "add_rms_norm"}
_BACKWARD = " backward"


def name_of_file(path: str | Path) -> str:
    """An identifier, since kernels' functions are named after it."""
    return re.sub(r"\W|^(?=\d)", "_", Path(path).stem, flags=re.ASCII)


def make_label(name: str, backward: bool, is_file: bool = False) -> str:
    label = name + _BACKWARD * backward
    return label if is_file else next((short for short, long in SHORT_LABELS.items() if long == label), label)


def read_label(label: str, is_file: bool = False) -> tuple[str, bool]:
    """The op's name, and whether its gradients are meant."""
    label = label if is_file else SHORT_LABELS.get(label, label)
    return label.removesuffix(_BACKWARD), label.endswith(_BACKWARD)


def get_outline(label: str) -> Outline:
    """Of a built-in op. That of an op's file takes torch, and so a worker."""
    name, backward = read_label(label)
    outline: Outline = import_module(f"workbench.ops.{BUILT_IN_OPS[name]}.outline").outline(name, backward)
    return outline


def find_op(label: str, options: Options | None = None, path: Path | None = None) -> "Op":
    """A built-in op, or the one in the file at `path`."""
    name, backward = read_label(label, is_file=path is not None)
    if path:
        from workbench.ops.files.loading import load_op

        return load_op(path, name, backward, options or Options())
    options = Options(get_outline(label).options | (options or {}))
    op: Op = import_module(f"workbench.ops.{BUILT_IN_OPS[name]}.op").make_op(name, backward, options)
    return op
