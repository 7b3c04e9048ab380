import csv
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from tests.helpers import ON_GPU
from workbench.cli.main import main
from workbench.runs.store import read_run
from workbench.workers import turns

# The tests run in several processes already.
torch.set_num_threads(1)
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not ON_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def waits_for_no_other_process(tmp_path_factory):
    """No test depends on a time, so none needs the GPU to itself."""
    turns.FOLDER = tmp_path_factory.mktemp("turns")


@pytest.fixture
def side_stream():
    """Graphs cannot be captured on the default stream."""
    with torch.cuda.stream(torch.cuda.Stream() if ON_GPU else None):
        yield


@dataclass
class Result:
    status: int
    out: str
    err: str
    folder: Path

    @property
    def run(self):
        return read_run(self.folder)

    @property
    def report(self):
        return (self.folder / "report.md").read_text()

    @property
    def tables(self):
        return (self.folder / "tables.md").read_text()

    @property
    def rows(self):
        with (self.folder / "results.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    @property
    def statuses(self):
        return {row["kernel"]: row["status"] for row in self.rows}

    def refused(self, status, *words):
        """Whether it ended with one line that has these words."""
        assert self.status == status, self.err
        (line,) = self.err.splitlines()
        return line.startswith("error: ") and all(word in line for word in words)


@pytest.fixture
def cli(tmp_path, capsys, monkeypatch):
    """Runs a command in an empty folder. A run goes to `run`, with one worker, unless the test says otherwise."""
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments, out="run"):
        defaults = ["--out", out, "--jobs", "1"] if command in ("compare", "validate", "model") else []
        capsys.readouterr()
        status = main([command, *defaults, *map(str, arguments)])
        return Result(status, *capsys.readouterr(), tmp_path / out)

    return run
