"""Draws report.md, its plots and results.csv from a stored run."""

import csv
from collections.abc import Iterator
from pathlib import Path

from workbench.reporting import tables
from workbench.reporting.answer import answer
from workbench.reporting.failures import failure_notes
from workbench.reporting.model import model_answer, model_sections
from workbench.reporting.results import CaseResult, by_card, case_results
from workbench.reporting.text import bullets, code_block, csv_text, document, escape, printable
from workbench.runs.records import Run

PLOT = "time_over_floor.png"
_COLUMNS = (
    "op,dtype,rows,width,kernel,status,max_error,time_us,low_us,high_us,floor_us,rank,"
    "over_floor,host_us,tolerance_used,validated_rows,heads,capture,method,cache,card"
)


def _csv_rows(run: Run, results: list[CaseResult]) -> Iterator[list[object]]:
    for result in results:
        record, case, samples = result.record, result.record.case, result.record.samples
        for row in result.rows.values():
            times: list[object] = [None] * 7
            if row.time and row.over_floor and result.floor and samples:
                measured = [f"{us:.4f}" for us in (row.time.mid, row.time.low, row.time.high, result.floor.mid)]
                times = [*measured, row.rank, f"{row.over_floor.mid:.4f}", samples.host_us[row.kernel]]
            yield [
                *(run.header.plan.op, case.dtype, case.shape.rows, case.shape.width, csv_text(printable(row.kernel))),
                *(row.status, row.verdict.max_error, *times, row.verdict.tolerance_used, record.rows, case.shape.heads),
                *(
                    csv_text(printable(case.capture)),
                    samples and samples.method,
                    samples and samples.cache,
                    record.card,
                ),
            ]


def short_answer(run: Run) -> list[str]:
    return [*model_answer(run), *answer(run, case_results(run))]


def write_report(run: Run, folder: Path) -> Path:
    header, results = run.header, case_results(run)
    cards = by_card(results)
    places = dict.fromkeys(machine.card or "a CPU, emulated" for machine in header.machines)
    blocks = [f"# RMSNorm {escape(header.plan.op)} on {escape(' and '.join(places))}", bullets(short_answer(run))]
    for results_on_card in cards.values():
        blocks += tables.sweeps(run, results_on_card)
    if notes := failure_notes(run, listed=40):
        blocks += ["## Failures", *map(code_block, notes)]
    blocks += model_sections(run)

    (folder / PLOT).unlink(missing_ok=True)
    if cards:
        from workbench.reporting.plots import plot  # matplotlib takes a second to import

        plot(cards, folder / PLOT)
        blocks += ["## Time over the floor", f"![Time over the floor, by shape]({PLOT})"]
        blocks.append("The floor is PyTorch moving as many bytes as the op must, timed in the same blocks.")
    for card, results_on_card in cards.items():
        blocks += [tables.overview(results_on_card), f"## Ranking on {escape(card)}"]
        blocks.append("A rank is 1 plus the number of kernels that won by more than 1%, with 95% confidence.")
        blocks += map(tables.ranking, results_on_card)

    blocks += [
        "## Correctness",
        "Every element against FP64 on the CPU. Errors are absolute, and pass up to 1 of their tolerance.",
    ]
    blocks.append(tables.correctness(run))
    if untimed := [result for result in results if not result.times]:
        blocks += ["The status and the worst error of each case that has no times:", tables.errors_by_case(untimed)]
    blocks += ["## This run", tables.provenance(run), code_block(header.command)]

    with (folder / "results.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([_COLUMNS.split(","), *_csv_rows(run, results)])
    path = folder / "report.md"
    path.write_text(document(*blocks), encoding="utf-8")
    return path
