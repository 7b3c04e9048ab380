"""A finished run as its caller gets it, whether that is a program, a notebook or the command line."""

import base64
import csv
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from workbench import errors
from workbench.reporting.failures import failure_notes
from workbench.reporting.report import PLOT, short_answer, write_report
from workbench.reporting.results import exit_status
from workbench.reporting.text import printable
from workbench.runs.records import Run


@dataclass(frozen=True, repr=False)
class Outcome:
    exit_status: int
    summary: str  # what went wrong, and then the short answer
    results: list[dict[str, str]]  # the rows of results.csv
    report: str  # in markdown, with its chart inside
    folder: Path | None  # None if it was not kept

    @classmethod
    def of(cls, run: Run, folder: Path) -> Self:
        """Draws the report in the folder."""
        report = write_report(run, folder).read_text("utf-8")
        if (folder / PLOT).exists():
            chart = base64.b64encode((folder / PLOT).read_bytes()).decode()
            report = report.replace(f"]({PLOT})", f"](data:image/png;base64,{chart})")
        with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
            results = list(csv.DictReader(file))
        summary = printable("\n".join([*failure_notes(run, listed=4), *short_answer(run)]))
        return cls(exit_status(run), summary, results, report, folder)

    @property
    def passed(self) -> bool:
        return self.exit_status == errors.OK

    def to_json(self) -> str:
        about = {"passed": self.passed, "exit_status": self.exit_status, "summary": self.summary}
        return json.dumps({**about, "folder": self.folder and str(self.folder), "results": self.results})

    def __repr__(self) -> str:
        return f"{self.summary}\nReport: {printable(str(self.folder / 'report.md'))}" if self.folder else self.summary

    def _repr_markdown_(self) -> str:
        return self.report
