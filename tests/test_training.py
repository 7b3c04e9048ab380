"""The training steps, the ways that stand beside ours in them, and the examples."""

import random
import runpy
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from benchmarks import loss_curves
from tests.helpers import DEVICE, EXAMPLES, ON_GPU
from tests.made_up import make_run, noisy
from tests.tiny_models import tiny_model
from workbench.models.losses import grpo_ways, masked_ways
from workbench.models.training import mask_tokens, masked_step, training_step
from workbench.reporting.answer import answer_of
from workbench.reporting.model import model_sections
from workbench.runs.records import MASKED_STEP, OBJECTIVE, Study


@pytest.mark.parametrize("family", ["qwen2", "bert"])
def test_every_way_gives_the_stock_gradients(family):
    model, ids = tiny_model(family), torch.randint(1, 96, (2, 14), device=DEVICE)
    if family == "bert":
        ways, step = masked_ways(model, True), partial(masked_step, model, *mask_tokens(ids, 0))
    else:
        ways, step = grpo_ways(model, True), partial(training_step, model, ids, 5, ids.new_tensor([1, -1]))
    gradients = {}
    for name, way in ways.items():
        with way.norms(), torch.compiler.set_stance("default" if ON_GPU else "force_eager"):
            step(way.loss)
        gradients[name] = [parameter.grad for parameter in model.parameters()]
    assert not any("forward" in vars(module) for module in model.modules())  # or a timed step would compile again
    assert {"stock", "torch_compile", "compiled", "compiled_auto", "auto"} <= set(ways)
    assert_close(gradients, dict.fromkeys(ways, gradients["stock"]), rtol=1e-4, atol=1e-5)


def test_masking_hides_the_same_share_of_each_row_and_labels_only_that():
    ids = torch.randint(1, 96, (3, 40))
    hidden, labels = mask_tokens(ids, 0)
    assert (hidden == 0).sum(1).tolist() == [6] * 3 and torch.equal(hidden == 0, labels != -100)
    assert torch.equal(torch.where(hidden == 0, labels, hidden), ids)


def test_the_report_says_what_each_way_is_and_owns_up_to_a_faster_one():
    generator, run = random.Random(0), make_run({"torch": 10})
    facts = {"model": "m", "weights": "loaded", "norms": "", "batch": "2", OBJECTIVE: "masked"}
    run = replace(run, header=replace(run.header, model=facts))
    series = {
        name: {"seconds": noisy(time, generator), "norm_seconds": noisy(0.1, generator), "peak_bytes": (2.0**31,)}
        for name, time in {"stock": 4, "auto": 3, "compiled": 2, "compiled_auto": 1}.items()
    }
    run.studies[MASKED_STEP] = Study(MASKED_STEP, "Card A", series, {name: f"about {name}" for name in series})
    answer, sections = " ".join(answer_of(run, []).speed), "\n".join(model_sections(run))
    assert "beats stock" in answer and "loses to compiled" in answer and "our loss beats compiled" in answer
    assert "rollout" not in answer and "about compiled_auto" in sections and "| 2.00 " in sections


def test_the_grpo_example_raises_the_reward():
    rewards = runpy.run_path(str(EXAMPLES / "train_grpo.py"))["train"](tiny_model("qwen2"), 20, 2e-2)
    assert rewards[0] < 0.65 and rewards[-1] > 0.8


def test_the_bert_example_lowers_the_loss(capsys):
    losses = runpy.run_path(str(EXAMPLES / "train_bert.py"))["train"](tiny_model("bert"), 20, 1e-2)
    assert "6 norms (LayerNorm) and the loss" in capsys.readouterr().out and losses[-1] < losses[0] - 0.8


def test_a_loss_curve_falls_and_the_patched_one_follows_it():
    found = {}
    for name in (loss_curves.STOCK, loss_curves.PATCHED):
        model = tiny_model("qwen2", torch.bfloat16)
        with loss_curves.VARIANTS[name](model):
            found[name] = loss_curves.curve(model, loss_curves.batches(model, 1) * 4)
    stock, patched = found.values()
    assert stock[-1] < stock[0]
    assert_close(patched, stock, rtol=0, atol=1e-3)


def test_the_compiled_yardstick_changes_every_norm_of_bert_and_its_loss(monkeypatch):
    model, compiled = tiny_model("bert"), []
    monkeypatch.setattr(torch, "compile", lambda forward, **_: compiled.append(forward.__self__) or forward)
    with loss_curves.compiled_norms(model) as patched:
        assert patched.losses and not patched.replaced
    assert compiled == [each for each in model.modules() if isinstance(each, torch.nn.LayerNorm)]


def test_the_verdict_on_loss_curves_counts_the_other_kernels_that_stay_nearer():
    gaps = {loss_curves.AGAIN: 0.0, "nearer": 1.0, "level": 2.0, "further": 3.0, loss_curves.PATCHED: 2.0}
    assert "1 of the 3 other" in loss_curves.verdict({name: torch.tensor(gap) for name, gap in gaps.items()})
