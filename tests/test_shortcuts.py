"""A call like an earlier one skips the checks and the plan. One that differs in any way must not."""

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import workbench
from tests.helpers import DEVICE, FUSED, ON_GPU, randn
from workbench.nn import routing, shortcuts

KERNEL = "auto" if ON_GPU else "cuda_fused"


def patched(kind):
    def call(x, weight, eps=0.5, kernel=KERNEL):
        norm = kind(8, eps, device=DEVICE)
        norm.requires_grad_(False)
        workbench.patch(norm, kernel)
        return torch.func.functional_call(norm, {"weight": weight}, x)

    return call


NORMS = {
    "rms_norm": lambda x, weight, eps=0.5, kernel=KERNEL: workbench.rms_norm(x, weight, eps, kernel=kernel),
    "add_rms_norm": lambda x, w, eps=0.5, kernel=KERNEL: workbench.add_rms_norm(x, x.cos(), w, eps, kernel=kernel)[0],
    "layer_norm": lambda x, weight, eps=0.5, kernel=KERNEL: workbench.layer_norm(x, weight, None, eps, kernel=kernel),
    "a patched RMSNorm": patched(nn.RMSNorm),
    "a patched LayerNorm": patched(nn.LayerNorm),
}
every_norm = pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)

CHANGES = {
    "other values": lambda x, weight: (x.cos(), weight.cos()),
    "another eps": lambda x, weight: (x, weight, 2.0),
    "more rows": lambda x, weight: (torch.cat([x, x]), weight),
    "columns first": lambda x, weight: (x.t().contiguous().t(), weight),
    "rows apart": lambda x, weight: (torch.cat([x, x.cos()], 1)[:, :8], weight),
    "x off its boundary": lambda x, weight: (torch.cat([weight[:1], x.flatten()])[1:].view_as(x), weight),
    "the weight off its boundary": lambda x, weight: (x, torch.cat([weight[:1], weight])[1:]),
    "a weight with a stride": lambda x, weight: (x, weight.repeat_interleave(2)[::2]),
    "x negated lazily": lambda x, weight: (torch._neg_view(x), weight),
    "the weight negated lazily": lambda x, weight: (x, torch._neg_view(weight)),
}


@pytest.fixture(autouse=True)
def none_kept():
    shortcuts.forget()


@every_norm
def test_the_second_call_is_not_routed(norm, monkeypatch):
    x, weight = randn(3, 8), randn(8)
    first = norm(x, weight)
    route = routing.Route.__call__
    monkeypatch.setattr(
        routing.Route, "__call__", lambda self, *given: route(self, *given) if given[-1] == "torch" else None
    )
    assert torch.equal(norm(x.clone(), weight.clone()), first)


@every_norm
@pytest.mark.parametrize("kernel", FUSED)
def test_a_call_that_differs_gets_its_own_result(norm, kernel):
    x, weight = randn(3, 8), randn(8)
    for name, change in CHANGES.items():
        norm(x, weight, kernel=kernel)
        changed = change(x, weight)
        assert_close(norm(*changed, kernel=kernel), norm(*changed, kernel="torch"), msg=name)


@every_norm
def test_a_gradient_is_recorded_after_a_call_without(norm):
    x, weight = randn(3, 8), randn(8).requires_grad_()
    norm(x, weight.detach())
    with torch.no_grad():
        norm(x, weight)
    assert_close(*(torch.autograd.grad(norm(x, weight, kernel=each).sum(), weight) for each in (KERNEL, "torch")))


@pytest.mark.parametrize(
    "trace", [lambda f, *values: make_fx(f)(*values), lambda f, *values: torch.jit.trace(f, values)]
)
@pytest.mark.filterwarnings("ignore")
def test_a_tracer_sees_the_operator(trace):
    def norm(x, weight):
        return workbench.rms_norm(x, weight, kernel=KERNEL)

    x, weight = randn(3, 8), randn(8)
    norm(x, weight)
    traced = trace(norm, x, weight)
    assert "workbench" in traced.code
    assert torch.equal(traced(x.cos(), weight), norm(x.cos(), weight))


@pytest.mark.parametrize("transform", ["grad", "jvp", "dual"])
def test_a_transform_is_not_skipped_after_a_plain_call(transform):
    x, weight = randn(3, 8), randn(8)

    def derivative(kernel):
        def norm(own):
            return workbench.rms_norm(own, weight, kernel=kernel)

        if transform == "grad":
            return torch.func.grad(lambda own: (norm(own) * norm(x)).sum())(x.cos())
        if transform == "jvp":
            return torch.func.jvp(norm, (x,), (x.cos(),))[1]
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(norm(forward_ad.make_dual(x, x.cos()))).tangent

    workbench.rms_norm(x, weight, kernel=KERNEL)
    assert_close(derivative(KERNEL), derivative("torch"))


def test_a_patched_norm_follows_autocast_after_a_call_without():
    class Widening(nn.LayerNorm):
        def forward(self, x):
            return super().forward(x.float() if torch.is_autocast_enabled(x.device.type) else x)

    norm, x = Widening(8, elementwise_affine=False), randn(3, 8, dtype=torch.bfloat16)
    assert workbench.patch(norm, KERNEL).replaced
    assert norm(x).dtype == torch.bfloat16
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert norm(x).dtype == torch.float32


def test_bad_arguments_are_still_named():
    x, weight = randn(3, 8), randn(8)
    workbench.rms_norm(x, weight, kernel=KERNEL)
    nested = torch.nested.nested_tensor([weight, weight])
    for arguments in [(None, weight), (x, weight[:7]), (x, [1.0]), (x, nested), (x, weight, [0.1]), (x, weight, -1.0)]:
        with pytest.raises((TypeError, ValueError, RuntimeError)):
            workbench.rms_norm(*arguments, kernel=KERNEL)
    with pytest.raises(TypeError, match="TwoTensor"):
        workbench.rms_norm(TwoTensor(x, x), weight, kernel="cuda_fused")


def test_a_bias_is_not_taken_for_a_weight_nor_a_changed_eps_for_the_old():
    x, row, eps = randn(3, 8), randn(8), torch.tensor(0.5)
    for arguments in [(x, row, None), (x, None, row), (x, row, row, eps), (x, row, row, eps)]:
        eps += 1
        assert_close(*(workbench.layer_norm(*arguments, kernel=each) for each in (KERNEL, "torch")))


def test_no_more_than_so_many_are_kept(monkeypatch):
    monkeypatch.setattr(shortcuts, "MAX_KEPT", 3)
    for rows in range(1, 9):
        workbench.rms_norm(randn(rows, 8), kernel=KERNEL)
        assert 1 <= len(shortcuts._KEPT) <= 3


@pytest.mark.gpu
@pytest.mark.parametrize("function", [workbench.rms_norm, workbench.layer_norm, workbench.softmax])
def test_triton_is_asked_once_and_launches_on_the_current_stream(function, monkeypatch, side_stream):
    from triton.runtime.jit import JITFunction

    x, graph = randn(3, 24), torch.cuda.CUDAGraph()
    function(x, kernel="triton_fused")
    monkeypatch.setattr(JITFunction, "run", None)
    with torch.cuda.graph(graph):
        y = function(x, kernel="triton_fused")
    x.cos_()
    graph.replay()
    assert_close(y, function(x, kernel="torch"))
