"""What went wrong with each kernel, and the command that repeats it. Plain text."""

import shlex
from collections.abc import Iterator

from workbench.kernels.registry import Entry
from workbench.ops import read_label
from workbench.reporting.checks import served_widths
from workbench.reporting.results import verdicts_of
from workbench.reporting.text import count
from workbench.runs.case import Case, Kind
from workbench.runs.records import Plan, Run
from workbench.validation.verdict import FAULTS, Check, Failure, Status


def repeat_command(plan: Plan, case: Case, entry: Entry, timed: bool = False) -> str:
    def file(typed: str) -> str:
        return f"./{typed}" if typed.startswith("-") else typed

    words = ["python", "-m", "workbench", "compare" if timed else "validate"]
    words += [file(entry.typed)] if entry.path else ["--only", entry.name]
    if case.kind == Kind.CAPTURED:
        words.append(f"--inputs={plan.inputs}")
    elif case.is_strided:
        words += ["--suite", str(plan.suite)]
    elif case.shape:
        words += ["--shape", str(case.shape)]
    name, backward = read_label(plan.op, bool(plan.op_file))
    words += ["--op", file(plan.op_file) or name, *["--backward"] * backward]
    words += ["--dtype", case.dtype, "--seed", str(plan.seed)]
    words += [each if each[:2] in ("-I", "-D") else f"--nvcc-flag={each}" for each in entry.flags]
    words += [
        f"--{name}={','.join(own) if isinstance(own, tuple) else own}"
        for name, own in vars(entry.conventions).items()
        if own
    ]
    words += ["--strict"] * plan.strict
    for option, value in case.options.items():
        if option != "strided" and value is not False:
            words += [f"--{option.replace('_', '-')}", *([] if value is True else [str(value)])]
    return shlex.join([*words, "--sanitize"] if case.kind == Kind.SANITIZE else words)


def _wrong_answers(run: Run, entry: Entry, listed: int) -> Iterator[str]:
    by_check: dict[Check, list[tuple[Case, Failure]]] = {}
    for record, verdict in verdicts_of(run, entry.name):
        for failure in verdict.failures:
            by_check.setdefault(failure.check, []).append((record.case, failure))
    for check, found in by_check.items():
        # Normal values point at no special cause, and a middling width shows a pattern of rows and columns.
        case, example = min(
            found, key=lambda pair: (not pair[1].fixture.startswith("normal"), abs(pair[0].shape.width - 769))
        )
        names = [f"{case.dtype} {failure.fixture}" for case, failure in found]
        timed = case.timed and check in (Check.REPLAY, Check.STREAM)
        more = f", and {len(names) - listed} more" if len(names) > listed else ""
        yield (
            f"{entry.name} fails the {check} check on {count(len(found), 'fixture')}.\n"
            f"  {case.dtype} {example.fixture}: {example.detail}\n"
            f"  all: {', '.join(names[:listed])}{more}\n"
            f"  repeat: {repeat_command(run.header.plan, case, entry, timed)}"
        )


def _some_shapes(run: Run, entry: Entry) -> Iterator[str]:
    if entry.path and (condition := served_widths(run, entry)):
        yield f"{entry.name} passed where {condition}. If that is meant, say so with --serves '{condition}'."


def _mishaps(run: Run, entry: Entry) -> Iterator[str]:
    seen = set()
    for record, verdict in verdicts_of(run, entry.name):
        is_news = verdict.status not in seen and not verdict.failures and not verdict.inherited
        if verdict.status in (*FAULTS, Status.ENVIRONMENT) and is_news:
            seen.add(verdict.status)
            where = "" if verdict.status == Status.BUILD_FAILED else f" in {record.case}"
            command = repeat_command(run.header.plan, record.case, entry, timed=record.case.timed)
            message = verdict.message.replace("\n", "\n  ")
            yield f"{entry.name}: {verdict.status}{where}.\n  {message}\n  repeat: {command}"


def failure_notes(run: Run, listed: int) -> list[str]:
    """A paragraph for each way in which each kernel failed, naming up to `listed` fixtures."""
    return [
        note
        for entry in run.header.plan.kernels
        for note in (*_mishaps(run, entry), *_wrong_answers(run, entry, listed), *_some_shapes(run, entry))
    ]
