"""The lines of run.jsonl. docs/runs.md describes the format; what old readers would misread needs a new FORMAT."""

from dataclasses import dataclass, field

from workbench.runs.plan import Case, Plan
from workbench.timing.samples import Samples, Series
from workbench.validation.verdict import Verdict

FORMAT = 1
EAGER_ROLLOUT, GRAPH_ROLLOUT, TRAINING_STEP = "eager rollout", "graph rollout", "training step"
TIMED_STUDIES = (EAGER_ROLLOUT, GRAPH_ROLLOUT, TRAINING_STEP)
UNTIMED = "not timed, because"  # in Header.model, if so
STOCK = "stock"  # in a Study: the model as it came


@dataclass(frozen=True)
class Machine:
    card: str | None  # None: no GPU, and so emulated
    memory_bytes: int  # the card's, or else the host's
    l2_bytes: int
    versions: dict[str, str]


@dataclass(frozen=True)
class Header:
    format: int
    started: str
    command: str
    plan: Plan
    machines: tuple[Machine, ...]  # one of each kind
    checksums: dict[str, str]  # of each kernel's sources
    files: dict[str, str] = field(default_factory=dict)  # SHA-256 of the file of inputs, or of a model's weights
    model: dict[str, str] = field(default_factory=dict)  # which model, and how it was run
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    case: Case
    card: str | None
    rows: int  # those that were validated: fewer than the case's if emulated
    verdicts: dict[str, Verdict]
    samples: Samples | None = None
    auto: str | None = None  # the kernel that `auto` picks here

    @property
    def is_final(self) -> bool:
        """If the environment got in the way, a resumed run tries again."""
        return all(verdict.status != "environment" for verdict in self.verdicts.values())


@dataclass(frozen=True)
class Study:
    """A measurement of a whole model: for each way of computing its norms, some named series of numbers."""

    study: str
    card: str | None
    series: Series
    text: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    header: Header
    records: dict[Case, Record]
    studies: dict[str, Study] = field(default_factory=dict)
