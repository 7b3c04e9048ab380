"""Turns an op's file into an Op, and checks what it says."""

import numbers
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from workbench.errors import OpError
from workbench.importing import import_file
from workbench.ops.description import Op
from workbench.ops.files.modules import ModuleOp, module_op
from workbench.ops.files.places import place_of
from workbench.ops.gradient import gradient_of
from workbench.ops.outline import Options, Outline, Suite
from workbench.ops.shape import DTYPE_SPELLINGS, Shape
from workbench.ops.tensors import DTYPES

_PLAIN, _KERNELBENCH = ("reference", "make_inputs", "SHAPES"), ("Model", "get_inputs", "get_init_inputs")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset | range) else [value]


def _shapes(module: ModuleType) -> list[Shape]:
    shapes = [_listed(shape) for shape in _listed(module.SHAPES)]
    if not shapes or not all(
        shape and all(isinstance(n, numbers.Integral) and int(n) > 0 for n in shape) for shape in shapes
    ):
        raise OpError("SHAPES must list tuples of positive whole numbers, as in [(4096, 4096)]", "SHAPES")
    if isinstance(module.SHAPES, tuple) and len(shapes) > 1 and isinstance(module.SHAPES[0], numbers.Integral):
        raise OpError(f"SHAPES could be one shape or {len(shapes)}; for one, write [{module.SHAPES}]", "SHAPES")
    return list(dict.fromkeys(Shape(map(int, shape)) for shape in shapes))


def _dtype(value: Any, about: str) -> str:
    name = DTYPE_SPELLINGS.get(str(value).strip().lower().removeprefix("torch."))
    if name is None:
        raise OpError(f"{about} names {value!r}; choose from {', '.join(DTYPES)}", about)
    return name


def _is_pair(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value) and set(value) <= {"rtol", "atol"}


def _tolerance(given: Any) -> dict[torch.dtype, tuple[float, float]]:
    """`{"rtol": r, "atol": a}`, or a dict of those by dtype."""
    by_dtype: Any = dict.fromkeys(DTYPES, given) if _is_pair(given) else given
    for pair in by_dtype.values() if isinstance(by_dtype, Mapping) else [given]:
        values = pair.values() if _is_pair(pair) else [None]
        if not all(isinstance(n, int | float) and 0 <= n < float("inf") for n in values):
            wanted = '{"rtol": 1e-3, "atol": 1e-5}, or a dict of those by dtype'
            raise OpError(f"TOLERANCE must be written as {wanted}", "TOLERANCE")
    return {
        DTYPES[_dtype(key, "TOLERANCE")]: (pair.get("rtol", 0.0), pair.get("atol", 0.0))
        for key, pair in by_dtype.items()
    }


def _optional(module: ModuleType) -> dict[str, Any]:
    """Op's fields, from the names that either form may define."""
    own, fields = vars(module), dict[str, Any]()
    if "DTYPES" in own:
        fields["dtypes"] = tuple(dict.fromkeys(_dtype(each, "DTYPES") for each in _listed(own["DTYPES"]) or [None]))
    if "TOLERANCE" in own:
        fields["tolerance"] = _tolerance(own["TOLERANCE"])
    if "FIXTURES" in own:
        if not isinstance(own["FIXTURES"], Mapping) or not all(map(callable, own["FIXTURES"].values())):
            raise OpError("FIXTURES must be a dict of functions like make_inputs", "FIXTURES")
        fields["extra_fixtures"] = own["FIXTURES"]
    return fields | {"keep": tuple(_listed(own.get("KEEP", ()))), "operations": own.get("operations")}


def _require(module: ModuleType, names: tuple[str, ...]) -> None:
    if missing := [name for name in names if not hasattr(module, name)]:
        raise OpError(f"it does not define {' or '.join(missing)}; an op's file has {', '.join(names)}", missing[0])
    for name in (*names, "operations"):
        if name != "SHAPES" and hasattr(module, name) and not callable(getattr(module, name)):
            raise OpError(f"{name} is a {type(getattr(module, name)).__name__}, and must be a function", name)


def load_op(path: Path, name: str, backward: bool, options: Options) -> Op:
    module, _ = import_file(path)
    is_kernelbench = not hasattr(module, "reference") and any(hasattr(module, each) for each in _KERNELBENCH)
    _require(module, _KERNELBENCH if is_kernelbench else _PLAIN)
    fields = {"name": name, "options": options, **_optional(module)}
    op = (
        module_op(module, fields)
        if is_kernelbench
        else Op(module.reference, module.make_inputs, _shapes(module), **fields)
    )
    return gradient_of(op) if backward else op


def names_in_a_file(op: Op) -> dict[str, Any]:
    """What a file would define to be this op."""
    pairs = {
        key: dict(zip(("rtol", "atol"), own, strict=True)) for key, own in op.tolerance.items() if type(own) is tuple
    }
    names = {"reference": op.reference, "make_inputs": op.make_inputs, "SHAPES": op.shapes, "DTYPES": op.dtypes}
    optional = {"TOLERANCE": {**op.tolerance, **pairs}, "FIXTURES": op.extra_fixtures, "KEEP": op.keep}
    return names | {name: value for name, value in (optional | {"operations": op.operations}).items() if value}


def outline_of(op: Op, path: Path, typed: str) -> Outline:
    suite, is_module = Suite(tuple(map(Shape, op.shapes)), tuple(op.dtypes)), isinstance(op.forward, ModuleOp)
    return Outline(
        op.name,
        {"default": suite, "full": suite},
        allowances=("allow_tf32",),
        shapes_at=f"{typed}:{place_of(path, 'get_inputs' if is_module else 'SHAPES')}",
        has_fixed_sizes=is_module,
    )
