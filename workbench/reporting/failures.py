"""What went wrong with each kernel, and the command that repeats it. Plain text."""

import shlex
from collections.abc import Iterator

from workbench.kernels.registry import Entry
from workbench.ops.shapes import FIXTURE_ROWS
from workbench.reporting.results import verdicts_of
from workbench.reporting.text import count
from workbench.runs.plan import Case, Plan
from workbench.runs.records import Run
from workbench.validation.verdict import FAULTS, Failure


def repeat_command(plan: Plan, case: Case, entry: Entry, timed: bool = False) -> str:
    words = ["python", "-m", "workbench", "compare" if timed else "validate"]
    if entry.path:
        words.append(f"./{entry.path}" if entry.path.startswith("-") else entry.path)
    else:
        words += ["--only", entry.name]
    if case.kind == "captured":
        words.append(f"--inputs={plan.inputs}")
    elif case.shape.heads:
        words += ["--suite", str(plan.suite)]
    elif case.shape.width:
        words += ["--shape", f"{case.shape.rows or FIXTURE_ROWS}x{case.shape.width}"]
    words += ["--op", plan.op, "--dtype", case.dtype, "--eps", repr(case.eps), "--seed", str(plan.seed)]
    words += ["--rounding", case.rounding] if case.rounding != "once" else []
    return shlex.join([*words, "--sanitize"] if case.kind == "sanitize" else words)


def _wrong_answers(run: Run, entry: Entry, listed: int) -> Iterator[str]:
    by_check: dict[str, list[tuple[Case, Failure]]] = {}
    for record, verdict in verdicts_of(run, entry.name):
        for failure in verdict.failures:
            by_check.setdefault(failure.check, []).append((record.case, failure))
    for check, found in by_check.items():
        # Normal values point at no special cause, and a middling width shows a pattern of rows and columns.
        case, example = min(
            found, key=lambda pair: (not pair[1].fixture.startswith("normal"), abs(pair[0].shape.width - 769))
        )
        names = [f"{case.dtype} {failure.fixture}" for case, failure in found]
        timed = case.timed and check in ("replay", "stream")
        more = f", and {len(names) - listed} more" if len(names) > listed else ""
        yield (
            f"{entry.name} fails the {check} check on {count(len(found), 'fixture')}.\n"
            f"  {case.dtype} {example.fixture}: {example.detail}\n"
            f"  all: {', '.join(names[:listed])}{more}\n"
            f"  repeat: {repeat_command(run.header.plan, case, entry, timed)}"
        )


def _mishaps(run: Run, entry: Entry) -> Iterator[str]:
    seen = set()
    for record, verdict in verdicts_of(run, entry.name):
        is_news = verdict.status not in seen and not verdict.failures and not verdict.message.startswith("not run")
        if verdict.status in (*FAULTS, "environment") and is_news:
            seen.add(verdict.status)
            where = "" if verdict.status == "build_failed" else f" in {record.case}"
            command = repeat_command(run.header.plan, record.case, entry, timed=record.case.timed)
            message = verdict.message.replace("\n", "\n  ")
            yield f"{entry.name}: {verdict.status}{where}.\n  {message}\n  repeat: {command}"


def failure_notes(run: Run, listed: int) -> list[str]:
    """A paragraph for each way in which each kernel failed, naming up to `listed` fixtures."""
    return [
        note
        for entry in run.header.plan.kernels
        for note in (*_mishaps(run, entry), *_wrong_answers(run, entry, listed))
    ]
