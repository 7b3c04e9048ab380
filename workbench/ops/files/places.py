"""Where in an op's file a fault lies."""

import ast
import traceback
from contextlib import suppress
from pathlib import Path

from workbench.building.imports import is_installed
from workbench.errors import OpError, causes

_ALIASES = {"reference": "Model", "make_inputs": "get_inputs"}  # in KernelBench's form


def place_of(path: Path, name: str) -> int:
    """The line that defines this name, or else the first."""
    with suppress(SyntaxError, ValueError):
        for node in ast.parse(path.read_bytes()).body:
            targets = [
                each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
            ]
            if {name, _ALIASES.get(name)} & set([node.name] if hasattr(node, "name") else targets):
                return node.lineno
    return 1


def describe_fault(error: BaseException, path: Path, typed: str) -> str:
    """As `swiglu.py:12: NameError: ...`, at the file's last line that the error passed through."""
    if isinstance(error, OpError):
        return f"{typed}:{place_of(path, error.about)}: {error.message}"
    frames = [frame for each in causes(error) for frame in traceback.extract_tb(each.__traceback__)]
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    text = str(error).strip().partition("\n")[0]
    if isinstance(error, SyntaxError) and not lines:
        lines, text = [error.lineno or 1], error.msg
    # Or it was in a function that the file took from elsewhere.
    if not lines and (others := [frame for frame in frames if not is_installed(Path(frame.filename))]):
        typed, lines = others[-1].filename, [others[-1].lineno]
    callee = "make_inputs" if any(frame.name == "draw_from" for frame in frames) else "reference"
    return f"{typed}:{lines[-1] if lines else place_of(path, callee)}: {type(error).__name__}: {text[:500]}"
