"""Nsight Compute's counters for each launch of one call."""

import csv
import tempfile
from pathlib import Path

from workbench.errors import EnvironmentFailure
from workbench.explaining.facts import Counters, Question
from workbench.kernels.registry import Entry
from workbench.workers.worker import Worker

_METRICS = (
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
    "lts__t_sector_hit_rate.pct",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
)
# ncu must empty the cache itself: its own preparations for a launch would otherwise leave x there.
_OPTIONS = "--clock-control none --cache-control all --profile-from-start off --csv --print-units base"


def parse_counters(log: str) -> list[Counters]:
    launches: dict[str, dict[str, float]] = {}
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        launches.setdefault(row["ID"], {})[row["Metric Name"]] = float(row["Metric Value"].replace(",", ""))
    if not launches:
        raise EnvironmentFailure(f"ncu read no counters: {log[-400:]}")
    return [Counters(*(values[metric] for metric in _METRICS)) for values in launches.values()]


def read_counters(ncu: str, entry: Entry, question: Question) -> list[Counters]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        options = [*_OPTIONS.split(), "--metrics", ",".join(_METRICS), "--log-file", str(log)]
        worker = Worker(
            "workbench.explaining.service", [ncu, "--target-processes", "application-only", *options], {"LC_ALL": "C"}
        )
        try:
            worker.call("call_once", entry, question)
        finally:
            worker.stop(patience=60)
        return parse_counters(log.read_text(errors="replace"))
