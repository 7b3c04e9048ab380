import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from tests.made_up import make_run, store
from workbench.reporting.results import exit_status
from workbench.runs.case import Case
from workbench.runs.records import Record
from workbench.validation.verdict import Verdict, wrong

TIMES = {"cuda_fused": 10, "cuda_two_stage": 15, "triton_fused": 11, "triton_two_stage": 15, "torch": 20}


@pytest.fixture
def draw(cli, tmp_path):
    return lambda run: cli("report", store(run, tmp_path / "run"))


def test_the_report_opens_with_the_answer(draw):
    result = draw(make_run(TIMES))
    first, second = result.report.splitlines()[2:4]
    assert re.match(r"- Triton against CUDA .*: 0 wins, 0 ties, 2 losses; 0\.9[01]\d times as fast .* 2 cases", first)
    assert re.match(r"- Fused against two-stage .*: 2 wins, 0 ties, 0 losses; 1\.(49|50)\d times", second)
    assert [row["rank"] for row in result.rows[:5]] == ["1", "3", "2", "3", "5"]
    assert (result.folder / "time_over_floor.png").read_bytes().startswith(b"\x89PNG")
    columns = "op,dtype,rows,width,kernel,status,max_error,time_us,low_us,high_us,floor_us,rank"
    assert ",".join(result.rows[0]).startswith(columns)


def test_users_kernels_come_first_and_a_sweep_names_its_best(draw):
    run = make_run({"s:a": 12, "s:b": 10, **TIMES})
    kernels = tuple(replace(e, path="s.py", key=e.name[-1]) if e.path else e for e in run.header.plan.kernels)
    report = draw(replace(run, header=replace(run.header, plan=replace(run.header.plan, kernels=kernels)))).report
    assert report.splitlines()[2].startswith("- s:a against torch: 2 wins")
    assert re.search(r"The best variant of s.py:.*\| bf16 64x128 +\| s:b ", report, re.DOTALL)


def test_a_kernel_that_is_wrong_anywhere_keeps_no_time(draw):
    run = make_run(TIMES)
    case = replace(next(iter(run.records)), kind="fixtures", timed=False)
    run.records[case] = Record(case, "Card A", 0, {"cuda_fused": wrong("values", "tiny 5x128", "y[0, 0] is 1")})
    cases: tuple[Case, ...] = (case, *run.header.plan.cases)
    result = draw(replace(run, header=replace(run.header, plan=replace(run.header.plan, cases=cases))))
    assert {(row["status"], row["time_us"], row["rank"]) for row in result.rows[::5]} == {("wrong", "", "")}
    assert result.rows[2]["rank"] == "1"


def test_a_kernel_that_beats_its_twin_marks_the_case_noisy(draw):
    run = make_run(TIMES)
    blocks = next(iter(run.records.values())).samples.block_us
    blocks["twin"] = blocks["torch"]
    assert "Noisy, as a kernel beat its own twin: bf16 64x128." in draw(run).report


def test_times_from_two_kinds_of_card_are_never_pooled(draw):
    run = make_run(TIMES)
    case, record = next(iter(run.records.items()))
    run.records[case] = replace(record, card="Card B")
    lines = [line for line in draw(run).report.splitlines() if "Triton against CUDA" in line]
    assert [(line[2:8], line[-12:]) for line in lines] == [("Card B", "over 1 case."), ("Card A", "over 1 case.")]


def test_a_peers_failure_leaves_the_exit_status_alone():
    failure = wrong("values", "tiny", "")
    assert [exit_status(make_run({"torch": 10, name: failure})) for name in ("liger", "cuda_fused")] == [0, 1]
    assert exit_status(make_run({"torch": Verdict("environment")})) == 3


@pytest.mark.parametrize("name", ["a|b", "<img src=x>", "=1+1", "*a* [b](c) `d` $e$", "_x_\\", "1. a", "- a"])
def test_a_name_stays_text(draw, name):
    result = draw(make_run({name: 10, "torch": 11}, cases=1))
    tokens = MarkdownIt("commonmark").enable("table").parse(result.report)
    texts = [[(child.type, child.content) for child in token.children] for token in tokens if token.children]
    assert [("text", name)] in texts
    assert any(len(parts) == 1 and parts[0][1].startswith(f"{name} against torch") for parts in texts)
    assert result.rows[0]["kernel"] == (f"'{name}" if name[0] in "=-" else name)


def test_runs_stand_side_by_side(cli, tmp_path):
    store(make_run(TIMES), tmp_path / "a")
    store(make_run({"torch": 10}, card="Card B", floor=5.0), tmp_path / "b")
    result = cli("report", "a", "b", "--out", "run")
    assert re.search(r"## torch\n\n\| case +\| Card A \(a\) +\| Card B \(b\)", result.report)
    assert re.search(r"\| (19\.9|20\.0)\d \(2\.00\) +\| (9\.9|10\.0)\d \(2\.00\)", result.report)
    assert (result.folder / "time_over_floor.png").exists()
    assert cli("report", "a", "b", "--out", "a").refused(2, "holds a run")
