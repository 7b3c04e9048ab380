"""Shapes of rows and width, and cases with RMSNorm's settings as fields. Imports no torch."""

from argparse import ArgumentTypeError
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from workbench.building import sources
from workbench.cli import planning, values
from workbench.errors import UsageError
from workbench.ops import SHORT_LABELS, get_outline, shape
from workbench.ops.outline import Options
from workbench.runs import case
from workbench.runs.decoding import decode
from workbench.runs.upgrade import upgrade_case

OPS = tuple(SHORT_LABELS)
cuda_sources, triton_sources = partial(sources.cuda_sources, "rms_norm"), partial(sources.triton_sources, "rms_norm")


class Shape(shape.Shape):
    __slots__ = ()

    def __new__(cls, rows: Any, width: int | None = None, heads: int = 0) -> Self:
        """A copy or a pickle passes all of the sizes as one argument."""
        return super().__new__(
            cls, rows if width is None else (rows // heads, heads, width) if heads else (rows, width)
        )

    @property
    def heads(self) -> int:
        return self[1] if len(self) == 3 else 0


def _as_rows(sizes: shape.Shape) -> Shape:
    return Shape(sizes.rows, sizes.width, sizes[1] if len(sizes) == 3 else 0)


def parse_shape(text: str) -> Shape:
    try:
        return _as_rows(get_outline("forward").accept(values.sizes(text)))
    except UsageError as error:
        raise ArgumentTypeError(str(error)) from None


def suite_shapes(op: str, suite: str) -> tuple[Shape, ...]:
    return tuple(map(_as_rows, get_outline(op).suites[suite].shapes))


def suite_dtypes(suite: str) -> tuple[str, ...]:
    return get_outline("forward").suites[suite].dtypes


SUITES = {suite: suite_shapes("forward", suite) for suite in get_outline("forward").suites}


class _CaseType(type):
    def __call__(
        cls,
        kind: str,
        dtype: str,
        shape: shape.Shape,
        eps: float,
        rounding: str = "once",
        timed: bool = False,
        tall: bool = False,
        capture: str = "",
    ) -> Any:
        sizes = {"rows": shape.rows, "width": shape.width, "heads": _as_rows(shape).heads}
        fields = {"kind": kind, "dtype": dtype, "shape": sizes, "eps": eps, "rounding": rounding}
        return decode(case.Case, upgrade_case(fields | {"timed": timed, "tall": tall, "capture": capture}))

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, case.Case)


class Case(metaclass=_CaseType):
    """Makes a case of today, from the fields that format 1 stored."""


def with_fixtures(cases: Sequence[case.Case], own_widths: bool) -> list[case.Case]:
    return [*planning.preliminary_cases(get_outline("forward"), cases, own_widths), *cases]


def fixture_cases(dtypes: Sequence[str], widths: Sequence[int] | None, eps: float, rounding: str) -> list[case.Case]:
    options = Options(eps=eps, rounding=rounding)
    cases = [case.Case(case.Kind.SHAPE, dtype, Shape(1, width), options) for dtype in dtypes for width in widths or [1]]
    return planning.preliminary_cases(get_outline("forward"), cases, widths is not None)


def captured_cases(
    path: Path, dtypes: Sequence[str] | None, eps: float | None, rounding: str | None, timed: bool
) -> list[case.Case]:
    typed = {name: value for name, value in (("eps", eps), ("rounding", rounding)) if value is not None}
    return planning.stored_cases(get_outline("forward"), path, dtypes, Options(typed), timed)


def emulated_shape(case: case.Case) -> Shape:
    from workbench.ops import find_op
    from workbench.workers.preparing import emulated_shape

    return _as_rows(emulated_shape(find_op("forward"), case))
