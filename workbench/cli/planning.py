"""From a command's options to its plan."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from workbench.errors import UsageError
from workbench.kernels.registry import BUILT_IN, DEFAULT, PEERS, Entry, file_entries
from workbench.ops.captured import list_captures
from workbench.ops.shapes import Shape, suite_dtypes, suite_shapes
from workbench.runs.plan import Case, Plan, fixture_cases

DEFAULT_EPS = 1e-6


def _baseline(typed: str, own: Sequence[Entry]) -> str:
    """A file's path, its name or that of one of its variants, or else a built-in kernel."""
    for entry in own:
        if Path(entry.path) == Path(typed):
            return entry.name
        if entry.name in (typed, typed.rpartition(":")[0]):
            return typed
    if (name := typed.strip().lower().replace("-", "_")) not in BUILT_IN:
        raise UsageError(f"unknown baseline {typed!r}; choose from {', '.join([*BUILT_IN, *(e.name for e in own)])}")
    return name


def choose_kernels(options: Namespace, files: Sequence[Path]) -> tuple[tuple[Entry, ...], str | None]:
    """The entries, users' first, and the name of the baseline."""
    own = file_entries(files)
    names = options.only or ([] if own and options.command == "validate" else list(DEFAULT))
    names = [*names, *(PEERS if options.peers else ())]
    baseline = next((name for name in ("torch", *names) if name in names), None)
    if options.baseline:
        baseline = _baseline(options.baseline, own)
    return (*own, *(entry for name, entry in BUILT_IN.items() if name in (*names, baseline))), baseline


def captured_cases(
    path: Path, dtypes: Sequence[str] | None, eps: float | None, rounding: str | None, timed: bool
) -> list[Case]:
    """Every norm in the file is validated, and the first of each shape is timed. Options outrank the file."""
    cases, seen = [], set()
    for capture in list_captures(path):
        own_eps = next(value for value in (eps, capture.eps, DEFAULT_EPS) if value is not None)
        for dtype in dict.fromkeys(dtypes or [capture.dtype]):
            is_new = (dtype, capture.shape) not in seen
            seen.add((dtype, capture.shape))
            variant = rounding or capture.rounding or "once"
            cases.append(
                Case("captured", dtype, capture.shape, own_eps, variant, timed and is_new, capture=capture.name)
            )
    return cases


def with_fixtures(cases: Sequence[Case], own_widths: bool) -> list[Case]:
    dtypes = list(dict.fromkeys(case.dtype for case in cases))
    widths = [case.shape.width for case in cases] if own_widths else None
    return [*fixture_cases(dtypes, widths, cases[0].eps, cases[0].rounding), *cases]


def make_plan(options: Namespace) -> Plan:
    kernels, baseline = choose_kernels(options, options.files)
    timed = options.command == "compare"
    suite = None if options.shape or options.inputs else options.suite or "default"
    if options.inputs:
        cases = captured_cases(options.inputs, options.dtype, options.eps, options.rounding, timed)
    else:
        eps = DEFAULT_EPS if options.eps is None else options.eps
        cases = [
            Case("shape", dtype, shape, eps, options.rounding or "once", timed)
            for dtype in dict.fromkeys(options.dtype or suite_dtypes(suite or "default"))
            for shape in dict.fromkeys(options.shape or suite_shapes(options.op, str(suite)))
        ]
    cases = with_fixtures(cases, own_widths=suite is None)
    if options.sanitize:  # width 0 stands for the sanitizer's own few widths
        fixtures = [case for case in cases if case.kind == "fixtures"]
        cases += dict.fromkeys(
            Case("sanitize", case.dtype, Shape(0, 0) if suite else case.shape, case.eps, case.rounding)
            for case in fixtures
        )
    inputs = options.inputs and str(options.inputs)
    return Plan(options.op, options.seed, kernels, baseline, tuple(cases), suite, inputs)
