"""Launches side by side, and what in them is likely to cost time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from workbench.devices import card_for
from workbench.explaining.facts import Counters, Launch, Question, Target
from workbench.explaining.limits import excesses
from workbench.ops import read_label
from workbench.ops.shape import ITEM_BYTES
from workbench.reporting.text import bullets, count, document, escape, table

_WIDEST = 16


def _size(dimensions: Sequence[int]) -> str:
    return "x".join(map(str, dimensions)).removesuffix("x1").removesuffix("x1")


def _widths(accesses: Mapping[int, int]) -> str:
    return ", ".join(f"{number} of {width} B" for width, number in sorted(accesses.items(), reverse=True))


def _megabytes(size: float | None) -> str:
    return "n/a" if size is None else f"{size / 1e6:.2f}"


def _percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.0f}%"


def _rows(target: Target) -> dict[str, Callable[[Launch], object]]:
    return {
        "device kernel": lambda launch: launch.name.partition("<")[0],
        "template arguments": lambda launch: (
            launch.name.partition("<")[2].removesuffix(">").replace("__nv_", "").replace("__", "")
        ),
        "grid": lambda launch: _size(launch.grid),
        "block": lambda launch: _size(launch.block),
        "blocks a cluster": lambda launch: launch.cluster,
        "registers a thread": lambda launch: launch.code.registers,
        "stack and spills, bytes": lambda launch: launch.code.stack_bytes,
        "shared memory, bytes": lambda launch: launch.shared_bytes,
        "of the target's limit": lambda launch: f"{launch.shared_bytes / target.shared_bytes:.0%}",
        "instructions": lambda launch: launch.code.instructions,
        "global loads": lambda launch: _widths(launch.code.loads),
        "global stores": lambda launch: _widths(launch.code.stores),
        "loads in a loop": lambda launch: "yes" if launch.code.loads_in_loop else "no",
    }


_COUNTER_ROWS: dict[str, Callable[[Counters], str]] = {
    "DRAM read, MB": lambda counters: _megabytes(counters.dram_read_bytes),
    "DRAM written, MB": lambda counters: _megabytes(counters.dram_written_bytes),
    "L2 hit rate": lambda counters: _percent(counters.l2_hit_percent),
    "achieved occupancy": lambda counters: _percent(counters.occupancy_percent),
}


def findings(launches: Sequence[Launch], question: Question) -> Iterator[str]:
    if not launches:
        yield "launches no Triton kernel, so there is no code to show."
        return
    for launch in launches:
        if too_much := "; ".join(excesses(launch, question.target)):
            yield f"cannot be launched on this target: {launch.name.partition('<')[0]} takes {too_much}."
    is_ragged = question.shape.width * ITEM_BYTES[question.dtype] % _WIDEST != 0
    widest = {kind: max(max(getattr(each.code, kind), default=0) for each in launches) for kind in ("loads", "stores")}
    for width in sorted({width for width in widest.values() if 0 < width < _WIDEST}):
        kinds = " and ".join(kind for kind in widest if widest[kind] == width)
        yield (
            f"{kinds} at most {width} bytes a thread at a time, where {_WIDEST} are possible. "
            f"That takes {_WIDEST // width} times as many instructions for the same bytes."
        )
    if len(launches) > 1:
        yield f"makes {len(launches)} launches. Each costs a microsecond or more, and must load what it needs anew."
    elif not read_label(question.op, bool(question.op_file))[1] and launches[0].code.loads_in_loop:
        yield "loads in a loop, so a thread waits for memory many times. It reads a row twice unless it keeps it."
        if is_ragged and widest["loads"] == _WIDEST and min(launches[0].code.loads) < _WIDEST:
            yield f"has narrow loads too, and may take them here, as a row is no multiple of {_WIDEST} bytes."
    if stack := max(each.code.stack_bytes for each in launches):
        yield f"keeps {stack} bytes a thread in local memory: spilled registers, or an array indexed at run time."
    blocks, shape = max(math.prod(each.grid) for each in launches), question.shape
    if blocks < question.target.multiprocessors / 2 and shape.rows * shape.width * ITEM_BYTES[question.dtype] > 1 << 20:
        yield f"has {count(blocks, 'block')} for {question.target.multiprocessors} multiprocessors, so most are idle."


def render(
    question: Question, kernels: Mapping[str, Sequence[Launch]], counters: Mapping[str, Sequence[Counters]]
) -> str:
    target = question.target
    where = target.card or f"compiled only, for the limits of the {card_for(target.architecture)}"
    notes = []
    for name, launches in kernels.items():
        nothing = ["makes one launch, with 16-byte loads and stores and no spills."]
        notes += [f"{name} {finding}" for finding in list(findings(launches, question)) or nothing]

    columns = [(name, index, launch) for name, launches in kernels.items() for index, launch in enumerate(launches)]
    headers = [name if len(kernels[name]) == 1 else f"{name}, launch {index + 1}" for name, index, _ in columns]
    rows = [[label, *(cell(launch) for _, _, launch in columns)] for label, cell in _rows(target).items()]
    matched = {name: own for name, own in counters.items() if len(own) == len(kernels[name])}
    notes += [
        f"{name} also launches kernels that are not shown, so its counters are left out."
        for name in counters.keys() - matched
    ]
    for label, counted in _COUNTER_ROWS.items() if matched else ():
        rows.append([label, *(counted(matched[name][index]) if name in matched else "" for name, index, _ in columns)])
    return document(
        f"# {escape(question.op)} {question.dtype} {question.shape} on sm_{target.architecture} ({escape(where)})",
        bullets(notes),
        table(["", *headers], rows),
        f"The target has {target.multiprocessors} multiprocessors, and allows a block {target.shared_bytes} bytes of "
        f"shared memory. Compiled by {target.compilers}. "
        "Loads and stores are counted in the SASS, whether or not this shape reaches them.",
        "Each launch was profiled from an empty cache, a second stage too." if matched else "",
    )
