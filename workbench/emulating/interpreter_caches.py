"""Spares Triton's interpreter from working out the same few types again at every operation of every program.

Each answer comes from Triton's own code the first time, and what that refuses is never kept. Nor is any value.
The keys are the types' names, which spell them out, as not all of Triton's types can be hashed.
"""

from typing import Any

import triton.language as tl
from triton.runtime import interpreter

_init_block, _init_tensor, _get_numpy_type = tl.block_type.__init__, tl.tensor.__init__, interpreter._get_np_dtype
_blocks: dict[tuple[str, str], dict[str, Any]] = {}
_tensors: dict[str, dict[str, Any]] = {}
_numpy_types: dict[str, Any] = {}


def _block(self: Any, element_ty: Any, shape: Any) -> None:
    # The shape goes in as text, because 4.0 equals 4, and Triton refuses it as a size.
    key = (element_ty.name, repr(getattr(shape, "values", shape)))
    if key not in _blocks:
        _init_block(self, element_ty, shape)
        _blocks[key] = dict(vars(self))
    vars(self).update(_blocks[key], element_ty=element_ty)


def _tensor(self: Any, handle: Any, type: Any) -> None:
    if type.name not in _tensors:
        _init_tensor(self, None, type)
        _tensors[type.name] = dict(vars(self))
    vars(self).update(_tensors[type.name], handle=handle, type=type, dtype=type.scalar)


def _numpy_type(type: Any) -> Any:
    if type.name not in _numpy_types:
        _numpy_types[type.name] = _get_numpy_type(type)
    return _numpy_types[type.name]


CACHES: list[tuple[Any, str, Any]] = [
    (tl.block_type, "__init__", _block),
    (tl.tensor, "__init__", _tensor),
    (interpreter, "_get_np_dtype", _numpy_type),
]
