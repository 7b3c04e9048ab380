"""What is known of one kernel on one case."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Status(StrEnum):
    """From the gravest down."""

    BUILD_FAILED = auto()
    CRASHED = auto()
    TIMEOUT = auto()
    WRONG = auto()
    ENVIRONMENT = auto()
    PASS = auto()
    UNSUPPORTED = auto()


STATUSES = tuple(Status)
FAULTS = (Status.BUILD_FAILED, Status.CRASHED, Status.TIMEOUT, Status.WRONG)  # the kernel's own


class Check(StrEnum):
    """docs/validation.md says when each fails."""

    VALUES = auto()
    POISON = auto()
    OUTPUT = auto()
    GUARD = auto()
    INPUT = auto()
    STATE = auto()
    RACE = auto()
    STREAM = auto()
    REPLAY = auto()
    MEMCHECK = auto()
    RACECHECK = auto()


class Remark(StrEnum):
    """What a user should know about a verdict, though it fails no kernel."""

    REDUCED_PRECISION = auto()
    FIXED_SHAPE = auto()
    CUT_DOWN = auto()


@dataclass(frozen=True)
class Failure:
    check: Check
    fixture: str
    detail: str


@dataclass(frozen=True)
class Verdict:
    status: Status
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
    remarks: tuple[Remark, ...] = ()
    inherited: bool = False  # from an earlier case, after which the kernel was not run again


def wrong(check: Check, fixture: str, detail: str) -> Verdict:
    return Verdict(Status.WRONG, failures=(Failure(check, fixture, detail),))
