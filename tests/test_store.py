"""What is stored opens again, whole, and what is damaged says so."""

import json
import shutil

import pytest
import torch

from tests.helpers import SAMPLES
from tests.made_up import make_run, store
from workbench.errors import EnvironmentFailure, UsageError
from workbench.ops.captured import Capture, list_captures, save_inputs
from workbench.ops.shapes import Shape
from workbench.runs.resuming import require_same_run
from workbench.runs.store import read_run


def test_a_run_comes_back_as_it_was_also_with_windows_line_ends(tmp_path):
    run = make_run({"torch": 11, "caf\u00e9": 12})
    path = store(run, tmp_path) / "run.jsonl"
    assert read_run(tmp_path) == run
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert read_run(path) == run


@pytest.mark.parametrize("sample", ["run-format-1", "model-run-format-1"])
def test_a_run_of_format_1_opens_whole_and_is_drawn(cli, tmp_path, sample):
    original = SAMPLES / sample / "run.jsonl"
    copy = store(read_run(original), tmp_path / "run") / "run.jsonl"
    assert [json.loads(line) for line in copy.read_text().splitlines()] == [
        json.loads(line) for line in original.read_text().splitlines()
    ]
    result = cli("report", "run")
    assert result.status == 0 and "H100" in result.report and any(row["time_us"] for row in result.rows)


def test_inputs_of_format_1_open():
    assert list_captures(SAMPLES / "inputs-format-1.safetensors") == [
        Capture("layers.0.norm", Shape(3, 16), "bf16", 1e-5, "llama"),
        Capture("norm", Shape(2, 8), "fp32", 1e-6, "gemma"),
    ]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace('"format":1', '"format":2'), "has format 2, and this version reads up to 1"),
        (lambda text: text.replace('"verdicts"', '"verdicts', 1), "damaged at line 2"),
        (lambda text: text.replace('"rows":64,"verdicts"', '"rows":"x","verdicts"'), "damaged at line 2: expected int"),
        (lambda text: text.replace('"floor":[', '"floor":[1,'), "damaged at line 2: its times are incomplete"),
        (lambda text: text.replace('"floor"', '"other"'), "damaged at line 2: its times are incomplete"),
        (lambda text: text.replace('"pass"', '"fine"'), "damaged at line 2: 'fine' is no status"),
        (lambda text: text.partition("\n")[2], "damaged at line 1"),
        (lambda text: "", "it has no header"),
    ],
)
def test_a_damaged_or_newer_run_gets_a_message(tmp_path, damage, message):
    path = store(make_run({"torch": 11}), tmp_path) / "run.jsonl"
    path.write_text(damage(path.read_text()))
    with pytest.raises(UsageError, match=message):
        read_run(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"card": "Card B"}, "card .Card A then, Card B now"), ({"cases": 3}, "shapes"), ({"torch": "2.14"}, "torch")],
)
def test_resuming_names_what_changed(change, message):
    with pytest.raises(UsageError, match=message):
        require_same_run(make_run({"torch": 11}).header, make_run({"torch": 11}, **change).header)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "has been altered"),
        (lambda data: data.replace(b"1e-05", b"1e-04"), "has been altered"),
        (lambda data: data[:-9], "cannot be read"),
    ],
)
def test_altered_or_truncated_inputs_are_the_environments_failure(tmp_path, damage, message):
    path = shutil.copyfile(SAMPLES / "inputs-format-1.safetensors", tmp_path / "inputs")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(EnvironmentFailure, match=f"inputs {message}"):
        list_captures(path)


def test_the_same_inputs_are_saved_as_the_same_bytes(tmp_path):
    tensors = {Capture(name, Shape(2, 8), "fp32", 1e-6, "once"): (torch.randn(2, 8), torch.randn(8)) for name in "abc"}
    for index in range(4):
        save_inputs(tmp_path / str(index), tensors)
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
