"""What is known of one kernel on one case."""

from dataclasses import dataclass

# From the gravest down. The first four are the kernel's own fault.
FAULTS = ("build_failed", "crashed", "timeout", "wrong")
STATUSES = (*FAULTS, "environment", "pass", "unsupported")


@dataclass(frozen=True)
class Failure:
    check: str  # docs/validation.md lists them
    fixture: str
    detail: str


@dataclass(frozen=True)
class Verdict:
    status: str
    message: str = ""
    failures: tuple[Failure, ...] = ()
    fixtures: int = 0  # how many it ran
    max_error: float | None = None  # the largest finite |output - reference|
    tolerance_used: float | None = None  # the largest finite error as a multiple of its tolerance
    repeatable: bool | None = None
    batch_invariant: bool | None = None
    sources: str = ""  # checksum of the files that were built or imported
    inputs: str = ""  # checksum of the buffers that it was called with
    device_kernels: tuple[str, ...] = ()


def wrong(check: str, fixture: str, detail: str) -> Verdict:
    return Verdict("wrong", failures=(Failure(check, fixture, detail),))
