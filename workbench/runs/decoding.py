"""From a line's JSON to its dataclass, with every type checked."""

import dataclasses
from enum import StrEnum
from types import UnionType
from typing import Any, get_args, get_origin

from workbench.ops.outline import Options
from workbench.ops.shape import Shape


def decode(kind: Any, value: Any) -> Any:
    """Raises TypeError or ValueError."""
    arguments = get_args(kind)
    if isinstance(kind, UnionType):
        return None if value is None else decode(arguments[0], value)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        stored = decode(dict, value)
        return kind(**{f.name: decode(f.type, stored[f.name]) for f in dataclasses.fields(kind) if f.name in stored})
    if get_origin(kind) is tuple:
        return tuple(decode(arguments[0], item) for item in decode(list, value))
    if get_origin(kind) is dict:
        return {key: decode(arguments[1], item) for key, item in decode(dict, value).items()}
    if kind is Shape:
        return Shape(decode(tuple[int, ...], value))
    if kind is Options:
        return Options(
            {key: each if isinstance(each, str) else decode(float, each) for key, each in decode(dict, value).items()}
        )
    if issubclass(kind, StrEnum):
        if value not in list(kind):
            raise ValueError(f"{str(value)[:40]!r} is no {kind.__name__.lower()}")
        return kind(value)
    if not isinstance(value, int | float if kind is float else kind):
        raise TypeError(f"expected {kind.__name__}, found {str(value)[:40]!r}")
    return value
