"""Whether new results may join a stored run."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from workbench.errors import EnvironmentFailure, UsageError
from workbench.kernels.registry import Entry
from workbench.runs.case import Case, Kind
from workbench.runs.records import Header


def _listed(values: Iterable[object]) -> str:
    return ", ".join(sorted({str(value) for value in values})) or "none"


_FACTS: dict[str, Callable[[Header], object]] = {
    "card": lambda h: _listed(machine.card or "no GPU" for machine in h.machines),
    "op": lambda h: h.plan.op,
    "seed": lambda h: h.plan.seed,
    "kernels": lambda h: _listed(entry.name for entry in h.plan.kernels),
    "baseline": lambda h: h.plan.baseline,
    "shapes": lambda h: _listed(case.shape for case in h.plan.cases if not case.is_preliminary),
    "dtypes": lambda h: _listed(case.dtype for case in h.plan.cases),
    "command": lambda h: "compare" if any(case.timed for case in h.plan.cases) else "validate",
    "--sanitize": lambda h: any(case.kind == Kind.SANITIZE for case in h.plan.cases),
    "--strict": lambda h: h.plan.strict,
}


def versions(header: Header) -> dict[str, str]:
    names = dict.fromkeys(name for machine in header.machines for name in machine.versions)
    return {name: _listed(m.versions[name] for m in header.machines if name in m.versions) for name in names}


def options(header: Header) -> dict[str, str]:
    """The values that each of the op's options has in the run."""
    cases = header.plan.cases
    names = dict.fromkeys(name for case in cases for name in case.options)
    return {name: _listed(case.options[name] for case in cases if name in case.options) for name in names}


def differences(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    for name in dict.fromkeys([*old, *new]):
        if old.get(name) != new.get(name):
            yield f"{name} ({old.get(name, 'none')} then, {new.get(name, 'none')} now)"


def _options_differ(old: Entry, new: Header) -> bool:
    now = next((entry for entry in new.plan.kernels if entry.name == old.name), old)
    return (now.flags, now.conventions) != (old.flags, old.conventions)


def _own_cases(header: Header) -> set[Case]:
    """Without those that the bench adds of itself, which a run of an earlier version lacks."""
    return {case for case in header.plan.cases if case.kind not in (Kind.EXTREME, Kind.EMULATED)}


def require_same_run(old: Header, new: Header) -> None:
    changes = [
        *differences(*({name: fact(header) for name, fact in _FACTS.items()} for header in (old, new))),
        *differences(options(old), options(new)),
        *([f"the op's file, {new.plan.op_file}"] if old.op_checksum != new.op_checksum else []),
        *differences(versions(old), versions(new)),
        *differences(old.model, new.model),
        *(path for path, value in old.sources.items() if new.sources.get(path) != value),
        *(f"the options of {entry.name}" for entry in old.plan.kernels if _options_differ(entry, new)),
        *(f"the sources of {name}" for name, value in old.checksums.items() if new.checksums.get(name, value) != value),
    ]
    if not changes and _own_cases(old) != _own_cases(new):
        changes = ["the cases"]
    if changes:
        raise UsageError(f"cannot resume, as this has changed: {'; '.join(changes)}")
    if altered := [name for name in {**old.files, **new.files} if old.files.get(name) != new.files.get(name)]:
        raise EnvironmentFailure(f"cannot resume, as the run began with another {', '.join(altered)}")
