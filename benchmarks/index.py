"""Draws reports/README.md and the README's chart from the published runs. It measures nothing.

With --redraw it draws each run's own report again too.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from benchmarks.page import FOLDER
from workbench.kernels.registry import OURS, PEERS, source_checksum
from workbench.ops.shape import Shape
from workbench.reporting.answer import answer_of, auto, best_of, paired
from workbench.reporting.report import places, title, write_report
from workbench.reporting.results import case_results
from workbench.reporting.standings import mean_speed
from workbench.reporting.text import document, escape, listing
from workbench.runs.records import Run
from workbench.runs.store import FILE_NAME, read_run

REPORTS = FOLDER.parent
CHART = "against_the_peers.png"
FULL_SUITES = {
    "RMSNorm": "h100-forward",
    "RMSNorm, backward": "h100-backward",
    "LayerNorm": "h100-layer-norm",
    "LayerNorm, backward": "h100-layer-norm-backward",
    "softmax": "h100-softmax",
    "softmax, backward": "h100-softmax-backward",
    "cross-entropy": "h100-cross-entropy",
    "cross-entropy, with backward": "h100-cross-entropy-backward",
}
_TRITON, _CUDA = (best_of([e.name for e in OURS.values() if e.language == each]) for each in ("Triton", "CUDA"))
_RIVALS = ("torch", *PEERS)

# A shape is of the first kind that it fits.
_KINDS: dict[str, Callable[[Shape], bool]] = {
    "rows wider than 16384": lambda shape: shape.width > 16384,
    "32 rows or fewer": lambda shape: shape.rows <= 32,
    "odd widths": lambda shape: shape.width % 8 != 0,
    "aligned rows up to 16384": lambda _: True,
}
_WHY = """\
**Triton matches CUDA, or nearly, where a row is aligned and fits one block.** Both then hold it in registers and keep
the memory bus full, and little is left for a language to decide.

| Op | Where Triton falls behind, and why |
|---|---|
| [RMSNorm](../docs/triton-vs-cuda.md) | On wide rows: a cluster of CUDA blocks holds one together, while Triton's \
programs cannot talk, and read it twice. On a few rows, where CUDA spreads the stores over more blocks. In long \
backward calls, where the CUDA blocks that are behind prefetch, and Triton has no such instruction |
| [LayerNorm](../docs/softmax-layer-norm-loss.md#where-the-languages-differ) | On wide rows, likewise. In forward at \
odd widths, where CUDA builds the weight and the bias from aligned loads, and Triton loads an element at a time. On \
a few rows, for no known reason |
| [softmax](../docs/softmax-layer-norm-loss.md#where-the-languages-differ) | On wide rows, likewise, and a \
vocabulary is one |
| [cross-entropy](../docs/softmax-layer-norm-loss.md#where-the-languages-differ) | By a few percent in forward. It \
writes nothing for each element until the row's summary is known, so no row need be held |

The gaps are measured. The reasons are read from the code and from profiles."""


def _named(file: str) -> list[Path]:
    """In the folders that were given a name. One with a date for a name is not kept."""
    return sorted(REPORTS.glob(f"[!0-9]*/{file}"))


def published() -> dict[str, Run]:
    return {path.parent.name: read_run(path) for path in _named(FILE_NAME)}


def changed_since(run: Run) -> list[str]:
    """The kernels whose source files are no longer those of the run, if only by a comment."""
    return [e.name for e in run.header.plan.kernels if source_checksum(e) != run.header.checksums[e.name]]


def _table(headers: list[str], rows: list[list[str]]) -> str:
    """Its cells are markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *rows])


def _languages(label: str, name: str, run: Run) -> list[str]:
    results = case_results(run)
    kinds = [next(kind for kind, fits in _KINDS.items() if fits(each.record.case.shape)) for each in results]
    groups = [[each for each, own in zip(results, kinds, strict=True) if own == kind] for kind in reversed(_KINDS)]
    cells = [f"{mean_speed(paired(each, _TRITON, _CUDA)):.2f}" if each else "" for each in (results, *groups)]
    return [f"[{label}]({name}/report.md)", *cells]


def _headline(run: Run) -> str:
    found = answer_of(run, case_results(run))
    return next(iter(found.speed), None) or next((n for n in found.notes if n.startswith("Clean")), found.sound[0])


def _row(name: str, run: Run) -> list[str]:
    changed = changed_since(run)
    state = f"no: {escape(listing(changed, 2))}" if changed else "yes"
    about = [title(run.header.plan), escape(places(run)), escape(_headline(run))]
    return [f"[{name}]({name}/report.md)", *about, state, f"`{run.header.command}`"]


def _other_pages() -> Iterator[str]:
    alone = [path for path in _named("report.md") if not path.with_name(FILE_NAME).exists()]
    for path in [*alone, *_named("explain.md"), *sorted(FOLDER.glob("*.md"))]:
        heading = path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        yield f"- [{path.relative_to(REPORTS)}]({path.relative_to(REPORTS)}): {heading}"


def index(runs: Mapping[str, Run]) -> str:
    suites = [_languages(label, name, runs[name]) for label, name in FULL_SUITES.items()]
    (card,) = {places(runs[name]) for name in FULL_SUITES.values()}
    return document(
        "# Where does Triton match CUDA?",
        f"The speed of our better Triton kernel over that of our better CUDA kernel, on an {card}. "
        "Each is a geometric mean over those cases of the op's full suite.",
        _table(["Op", "all cases", *reversed(_KINDS)], suites),
        _WHY,
        "## Every published run",
        "A run has today's kernels if their source files have the checksums that it recorded. "
        "[Reading a report](../docs/reading-a-report.md) explains the headlines.",
        _table(["Run", "Op", "Card", "Headline", "Today's kernels", "Command"], [_row(*each) for each in runs.items()]),
        "## Other pages",
        "Each benchmark and each explanation names its machine and its command.",
        "\n".join(_other_pages()),
        "`python -m benchmarks.index` draws this page, and a test keeps it true.",
    )


def leads(run: Run) -> dict[str, float]:
    """`auto`'s speed over each public kernel that ran, and over the fastest of them in each case."""
    sides = {**{name: best_of([name]) for name in _RIVALS}, "the best": best_of(_RIVALS)}
    pairs = {name: paired(case_results(run), auto, side) for name, side in sides.items()}
    return {name: mean_speed(own) for name, own in pairs.items() if own}


def draw_chart(runs: Mapping[str, Run], path: Path) -> None:
    from matplotlib.figure import Figure

    styles = {
        "the best": ("the fastest of them in each case", "#08306b"),
        "torch_compile": ("torch.compile", "#6baed6"),
        "liger": ("Liger", "#fdae6b"),
        "cudnn": ("cuDNN", "#a1d99b"),
        "torch": ("PyTorch", "#bdbdbd"),
    }
    figure = Figure(figsize=(10, 3.1), layout="constrained")
    axes, keys = figure.subplots(), {}
    for x, name in enumerate(FULL_SUITES.values()):
        own = leads(runs[name])
        shown = [rival for rival in styles if rival in own]
        for place, rival in enumerate(shown):
            label, color = styles[rival]
            bars = axes.bar(x + 0.17 * (place - (len(shown) - 1) / 2), own[rival], 0.16, color=color)
            keys[label] = bars.patches[0]
            is_best = rival == "the best"
            text = f"{own[rival]:.2f}"
            axes.bar_label(bars, [text], padding=2, rotation=90, fontsize=8, weight="bold" if is_best else None)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(FULL_SUITES)), [label.replace(", ", ",\n") for label in FULL_SUITES], fontsize=9)
    axes.margins(x=0.01, y=0.16)
    axes.spines[["top", "right"]].set_visible(False)
    card = places(runs[FULL_SUITES["RMSNorm"]])
    figure.suptitle(f"How many times as fast our kernels are as the public ones, on an {card}", fontsize=11)
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    found = published()
    for folder, run in found.items() if "--redraw" in sys.argv else ():
        write_report(run, REPORTS / folder)
    (REPORTS / "README.md").write_text(index(found), encoding="utf-8")
    draw_chart(found, REPORTS / CHART)
