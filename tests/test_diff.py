import os
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.helpers import ROOT, SAMPLES
from tests.made_up import make_run, store
from workbench.reporting.diff import diff
from workbench.runs.store import read_run
from workbench.validation.verdict import Verdict, wrong


def status(new, old=None, threshold=0.03):
    return diff(old or make_run({"mine": 20, "torch": 30}), new, threshold).exit_status


def test_unchanged_code_raises_no_alarm_in_many_cases():
    assert {status(make_run({"mine": 20}, cases=60, seed=s), make_run({"mine": 20}, cases=60)) for s in range(20)} == {
        0
    }


@pytest.mark.parametrize(
    ("times", "options", "expected"),
    [
        ({"mine": 21.2, "torch": 30}, {}, 1),
        ({"mine": 20.5, "torch": 30}, {}, 0),
        ({"mine": 15, "torch": 30, "added": 99}, {}, 0),
        ({"mine": 22, "torch": 33}, {"floor": 11}, 0),  # the whole run drifted
        ({"mine": 40, "torch": 60}, {"card": "Card B"}, 0),
        ({"mine": wrong("values", "", ""), "torch": 30}, {"card": "Card B"}, 1),
        ({"mine": Verdict("unsupported"), "torch": 30}, {}, 1),
        ({"torch": 30}, {}, 1),
        ({"mine": 20, "torch": 30}, {"cases": 1}, 1),
        ({"mine": Verdict("environment"), "torch": 30}, {}, 3),
        ({"mine": 20, "torch": 30}, {"card": None}, 3),
    ],
)
def test_the_exit_status(times, options, expected):
    assert status(make_run(times, seed=1, **options)) == expected


def test_it_never_passes_for_want_of_data():
    unfinished, new = make_run({"mine": 20}), make_run({"mine": 20})
    unfinished.records.popitem()
    assert status(new, unfinished) == 3
    assert status(new, make_run({"mine": Verdict("environment")})) == 3
    assert status(new, make_run({"mine": 20}, card=None)) == 3
    assert status(*[make_run({"mine": Verdict("build_failed")})] * 2) == 3
    assert status(*[replace(new, header=replace(new.header, model={"model": "with no study done"}))] * 2) == 3


def test_declining_fixtures_that_passed_is_a_regression():
    old, new = (read_run(SAMPLES / "run-format-1") for _ in range(2))
    assert status(new, old) == 0
    verdicts = next(record.verdicts for case, record in new.records.items() if case.kind == "fixtures")
    verdicts["simple"] = replace(verdicts["simple"], fixtures=1)
    assert status(new, old) == 1


def test_a_peer_is_not_judged():
    old = make_run({"mine": 20, "liger": 30})
    assert [status(make_run({"mine": 20, "liger": now}), old) for now in (60, Verdict("crashed"))] == [0, 0]


def test_the_table_puts_regressions_first_and_the_threshold_can_be_moved(cli, tmp_path):
    store(make_run({"torch": 30, "mine": 20}), tmp_path / "old")
    store(make_run({"torch": 30, "mine": 22}, torch="2.14"), tmp_path / "new")
    result = cli("diff", "old", "new")
    lines = result.out.splitlines()
    assert (result.status, lines[0]) == (1, "**2 regressions: 2 slower** (threshold 3%).")
    assert "torch (2.11 then, 2.14 now)" in lines[2] and lines[6].startswith("| slower") and "+10.0%" in lines[6]
    assert cli("diff", "old", "new", "--threshold", "12%").status == 0


def test_it_prints_to_a_terminal_that_knows_only_ascii():
    command = [sys.executable, "-m", "workbench", "diff", *[SAMPLES / "run-format-1"] * 2]
    output = subprocess.check_output(command, cwd=ROOT, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert output.startswith(b"**No regression")
