"""The kernels as a part of PyTorch: the module, the operators, and the transforms that they must survive."""

import copy
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import workbench
from tests.helpers import DEVICE, FUSED, ROOT, assert_right, every_kernel, gradients, randn
from workbench import RMSNorm, add_rms_norm, rms_norm
from workbench.kernels.launchers import choose_by_rows
from workbench.kernels.rms_norm import backends
from workbench.nn.operators import BACKWARD, FORWARD
from workbench.validation.comparison import same_bits


@pytest.mark.parametrize("kernel", ["auto", *FUSED])
@pytest.mark.parametrize("arguments", [(24,), ([4, 24],), (24, 1e-3), (24, None, False)], ids=str)
def test_the_module_stands_in_for_pytorchs(kernel, arguments):
    theirs, ours = torch.nn.RMSNorm(*arguments, device=DEVICE), RMSNorm(*arguments, device=DEVICE, kernel=kernel)
    for parameter in theirs.parameters():
        parameter.data.normal_()
    ours.load_state_dict(theirs.state_dict())
    x = randn(3, 4, 24) * 1e-3  # small, so that eps matters
    torch.testing.assert_close(copy.deepcopy(ours)(x), theirs(x))


def test_eps_none_is_pytorchs_also_in_16_bits():
    x = randn(4, 64, dtype=torch.bfloat16) * 1e-3
    torch.testing.assert_close(rms_norm(x, None, None, kernel="cuda_fused"), torch.nn.functional.rms_norm(x, [64]))


def test_a_gemma_module_starts_as_the_plain_norm():
    x = randn(2, 8)
    torch.testing.assert_close(RMSNorm(8, device=DEVICE, weight_offset=1.0)(x), RMSNorm(8, device=DEVICE)(x))


@pytest.mark.parametrize("kernel", FUSED)
@pytest.mark.parametrize("with_residual", [False, True])
def test_opcheck(kernel, with_residual):
    x, other, weight = randn(3, 2, 24).transpose(0, 1), randn(2, 3, 24), randn(24)
    results = [
        torch.library.opcheck(
            BACKWARD.op, (x, other, other if with_residual else None, weight, 1e-6, 0.0, True, kernel)
        )
    ]
    leaves = x.requires_grad_(), other.requires_grad_() if with_residual else None, weight.requires_grad_()
    results.append(torch.library.opcheck(FORWARD.op, (*leaves, 1e-6, 0.0, False, kernel)))
    assert {outcome for result in results for outcome in result.values()} == {"SUCCESS"}


@pytest.mark.parametrize("kernel", FUSED)
def test_torch_compile_gives_the_same_bits_from_one_graph(kernel):
    def block(x, weight, eps=1e-5):
        normed, summed = add_rms_norm(x, x, weight, eps, kernel=kernel)
        return rms_norm(normed, weight, eps, kernel=kernel, rounding="llama"), summed

    torch._dynamo.reset()
    compiled = torch.compile(block, fullgraph=True)
    for rows in (4, 6):  # the second makes the rows symbolic
        x, dy, weight = (randn(*size, dtype=torch.bfloat16) for size in ((rows, 64), (rows, 64), (64,)))
        assert all(map(same_bits, compiled(x, weight), block(x, weight)))
        assert same_bits(gradients(compiled, x, weight, [dy, dy])[0], gradients(block, x, weight, [dy, dy])[0])


@pytest.mark.parametrize("kernel", FUSED)
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(kernel, reentrant):
    x, dy, weight = randn(4, 40).requires_grad_(), randn(4, 40), randn(40).requires_grad_()
    checkpoint(partial(rms_norm, kernel=kernel), x, weight, use_reentrant=reentrant).backward(dy)
    assert_right([x.grad, weight.grad], x, weight, op="backward", dy=dy)


@every_kernel
def test_training_under_autocast(kernel):
    ours = torch.nn.Sequential(torch.nn.Linear(8, 32), RMSNorm(32, kernel=kernel)).to(DEVICE)
    reference = copy.deepcopy(ours)
    reference[1].kernel, x, dy = "torch", randn(5, 8), randn(5, 32, dtype=torch.bfloat16)
    for model in (ours, reference):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            y = model(x)
        y.backward(dy)
    torch.testing.assert_close(ours[1].weight.grad, reference[1].weight.grad)


def test_an_unknown_kernel_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match="auto, cuda_fused"):
        rms_norm(randn(2, 8), kernel="cuda")


def test_auto_takes_triton_where_cuda_cannot_be_built(monkeypatch):
    monkeypatch.setattr(backends, "_can_build_cuda", lambda: False)
    assert backends.choose(randn(2, 4096)) == "triton_fused"
    monkeypatch.setattr(backends, "_can_build_cuda", lambda: True)
    assert backends.choose(randn(2, 4096)) == "cuda_fused"


@pytest.mark.parametrize(
    ("shape", "dtype", "strategy"),
    [
        ((1, 16384), torch.float32, "fused"),
        ((7, 1 << 20), torch.float32, "two_stage"),
        ((8, 1 << 20), torch.float32, "fused"),
        ((8, 1 << 20), torch.bfloat16, "fused"),
        ((15, 700_001), torch.bfloat16, "two_stage"),
        ((16, 700_001), torch.bfloat16, "fused"),
        ((8, 700_001), torch.float32, "fused"),
        ((4096, 1 << 20), torch.bfloat16, "fused"),
    ],
)
def test_auto_takes_two_stages_only_for_a_few_very_wide_rows(shape, dtype, strategy):
    assert choose_by_rows(torch.empty(1, 1, dtype=dtype).expand(shape), has_cuda=True) == f"cuda_{strategy}"


def test_importing_the_library_builds_nothing_and_loads_nothing_of_the_bench(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))
    library = [name for name, module in workbench._MODULES.items() if module.startswith("nn.")]
    code = f"import sys; from workbench import {', '.join(library)}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    parts = {name.split(".")[1] for name in modules if name.startswith("workbench.")}
    # The registry of kernels' names brings the lists of ops and of source files along.
    assert parts == {"building", "compat", "devices", "errors", "import_hooks", "kernels", "nn", "ops", "overrides"}
    assert not {"workbench.ops.description", "workbench.building.cache"} & set(modules)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("kernel", ["auto", "torch", "triton_fused"])
def test_both_results_of_a_transposed_input_are_contiguous(kernel):
    x = randn(8, 4).T
    assert all(each.is_contiguous() for each in workbench.add_rms_norm(x, x, kernel=kernel))
