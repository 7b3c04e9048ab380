"""What the verdicts rest on: each case's tolerance, and where FP64 ran."""

from collections.abc import Iterator, Sequence

from workbench.ops.basis import Basis, Method
from workbench.reporting.results import records_in_order
from workbench.reporting.text import table
from workbench.runs.case import Case
from workbench.runs.records import Run

_METHODS = {
    Method.PROVEN: "proven for this op",
    Method.DERIVED: "derived from the reference",
    Method.GIVEN: "given in the op's file",
    Method.FALLBACK: "twice PyTorch's own error",
}
_TOO_WIDE = 0.5  # of the mean output


def _bases(run: Run) -> list[tuple[Case, Basis]]:
    return [(record.case, record.basis) for record in records_in_order(run) if record.basis]


def _share(bound: float) -> str:
    return "0" if bound == 0 else f"{bound:.1e}" if bound < 0.001 else f"{bound:.1%}"


def _place(bases: Sequence[Basis]) -> str:
    if not any(basis.fp64_on_gpu for basis in bases):
        return "on the CPU"
    return "on the GPU for large inputs, and on the CPU for small ones"


def basis_answer(run: Run) -> Iterator[str]:
    """Nothing for an op with proven bounds, which its page describes."""
    bases = [(case, basis) for case, basis in _bases(run) if basis.method != Method.PROVEN]
    yield from dict.fromkeys(note for _, basis in bases for note in basis.notes)
    shown = [(case, basis) for case, basis in bases if not case.is_preliminary] or bases
    if not shown:
        return
    widest: dict[str, float] = {}
    for case, basis in shown:
        widest[case.dtype] = max([widest.get(case.dtype, 0.0), *basis.bounds.values()])
    methods = " or ".join(dict.fromkeys(_METHODS[basis.method] for _, basis in shown))
    sizes = ", ".join(f"{_share(bound)} in {dtype}" for dtype, bound in widest.items())
    place = _place([basis for _, basis in bases])
    yield f"The tolerance was {methods}. Its median, over the mean output: {sizes}. FP64 ran {place}."
    if loose := [dtype for dtype, bound in widest.items() if bound > _TOO_WIDE]:
        yield f"In {', '.join(loose)} rounding alone can change much of a result, so a pass says little."


def basis_blocks(run: Run) -> Iterator[str]:
    bases = _bases(run)
    yield (
        f"Every element against FP64, {_place([basis for _, basis in bases])}. "
        "Errors are absolute, and pass up to 1 of their tolerance."
    )
    rows = []
    for case, basis in bases:
        if basis.method != Method.PROVEN and not case.is_preliminary:
            bounds = ", ".join(f"{name}: {_share(bound)}" for name, bound in basis.bounds.items())
            rows.append([case, _METHODS[basis.method], bounds, "GPU" if basis.fp64_on_gpu else "CPU"])
    if rows:
        yield table(["case", "tolerance", "its median, over the mean output", "FP64 ran on"], rows)
