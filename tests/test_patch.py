import copy
import os
import pickle
import socket
import subprocess
import sys

import pytest
import torch
from accelerate import hooks

from tests.helpers import DEVICE, FUSED, ROOT, randn
from tests.tiny_models import NORMS, tiny_model
from workbench import patch
from workbench.models.agreement import counting_launches
from workbench.models.loading import known_norms

IDS = torch.tensor([[5, 17, 42]], device=DEVICE)


def logits_and_gradients(model):
    output = model(IDS, labels=IDS)
    return output.logits, torch.autograd.grad(output.loss, list(model.parameters()))


def launches(model):
    with counting_launches() as counts:
        model(IDS, labels=IDS)
    return dict(counts)


@pytest.mark.parametrize("kernel", FUSED)
@pytest.mark.parametrize("family", NORMS)
def test_a_patched_model_gives_the_stock_logits_and_gradients(family, kernel):
    model = tiny_model(family)
    stock, parameters, keys = logits_and_gradients(model), list(model.parameters()), list(model.state_dict())
    result = patch(model, kernel)
    assert (len(result.replaced), result.skipped) == (NORMS[family], {})
    assert launches(model) == {kernel: NORMS[family]}
    torch.testing.assert_close(logits_and_gradients(model), stock, rtol=1e-4, atol=1e-5)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True)) and list(model.state_dict()) == keys
    result.undo()
    assert launches(model) == {} and repr(model) == repr(tiny_model(family))


@pytest.mark.parametrize("family", NORMS)
@pytest.mark.parametrize("weight", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_each_family_keeps_its_rounding_and_its_dtype(family, weight, dtype):
    norm, x = list(known_norms(tiny_model(family, weight)).values())[-1], randn(64, 32, dtype=dtype)
    stock = norm(x)
    with patch(norm, "cuda_fused"):
        ours = norm(x)
    assert ours.dtype == stock.dtype
    assert torch.isclose(ours.float(), stock.float(), rtol=1e-5, atol=0).float().mean() > 0.99


def test_an_unknown_norm_is_left_alone_and_named():
    class Scaled(torch.nn.RMSNorm):
        def forward(self, x):
            return 2 * super().forward(x)

    model = torch.nn.Sequential(torch.nn.RMSNorm([2, 8]), Scaled(8), torch.nn.LayerNorm(8)).to(DEVICE)
    stock, result = model(x := randn(3, 2, 8)), patch(model, "cuda_fused")
    assert str(result) == "1 norms (RMSNorm) run on cuda_fused; left alone: Scaled at '1', LayerNorm at '2'"
    torch.testing.assert_close(model(x), stock)


def test_patches_nest():
    model = tiny_model("llama")
    with patch(model, "cuda_fused"):
        with patch(model, "cuda_two_stage"):
            assert launches(model) == {"cuda_two_stage": 5}
        assert launches(model) == {"cuda_fused": 5}


def test_accelerates_hooks_call_the_patched_norm():
    model = tiny_model("llama")
    hooks.add_hook_to_module(model.model.norm, hooks.ModelHook())
    with patch(model, "cuda_fused"):
        assert launches(model) == {"cuda_fused": 5}
    assert launches(model) == {}


@pytest.mark.parametrize("family", ["qwen3", "t5"])
def test_it_copies_pickles_saves_and_loads(family, tmp_path):
    model = tiny_model(family)
    patch(model, "cuda_fused")
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert launches(other) == {"cuda_fused": NORMS[family]}
        torch.testing.assert_close(logits_and_gradients(other), logits_and_gradients(model))
    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path).to(DEVICE)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_patched_model_compiles_as_one_graph():
    model = tiny_model("qwen3")
    patch(model, "cuda_fused")
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(IDS, use_cache=False).logits, model(IDS).logits)


def test_it_trains_under_accelerate_on_two_processes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo", "WORLD_SIZE": "2"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.train_on_two_processes", tmp_path],
            cwd=ROOT,
            env={**os.environ, **shared, "RANK": rank, "LOCAL_RANK": rank, "CUDA_VISIBLE_DEVICES": ""},
        )
        for rank in "01"
    ]
    assert [process.wait(300) for process in processes] == [0, 0]
    (stock, patched), (_, other_process) = (torch.load(tmp_path / f"{rank}-of-2.pt") for rank in "01")
    torch.testing.assert_close(patched, stock)
    torch.testing.assert_close(patched, other_process, rtol=0, atol=0)
    assert not torch.equal(patched["model.norm.weight"], tiny_model("llama", device="cpu").model.norm.weight)
