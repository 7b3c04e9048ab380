"""Values that softmax, LayerNorm and cross-entropy are known to be got wrong on, and each one's own arguments."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.helpers import DEVICE, ON_GPU
from tests.row_ops import (
    FUNCTIONS,
    KERNELS,
    assert_near,
    assert_right,
    fused_kernels,
    our_kernels,
    randn,
    with_gradients,
)
from workbench.kernels.cross_entropy import blockwise
from workbench.kernels.launchers import backend
from workbench.nn.cross_entropy import cross_entropy, token_log_probs
from workbench.nn.layer_norm import LayerNorm, layer_norm
from workbench.nn.softmax import log_softmax, softmax

with_auto = pytest.mark.parametrize("kernel", ["cuda_fused", "triton_fused", "auto"])


def tensor(values):
    return torch.tensor(values, device=DEVICE)


@our_kernels
def test_layer_norm_keeps_a_small_variance_far_from_zero(kernel):
    x = 100 + torch.arange(16, device=DEVICE) / 1000
    assert layer_norm(x, kernel=kernel)[0].item() == pytest.approx(-1.3415, abs=1e-3)


@our_kernels
@pytest.mark.parametrize("width", [3, 11, 1001])
def test_layer_norms_padding_is_in_neither_the_mean_nor_the_variance(kernel, width):
    assert_right(FUNCTIONS["layer_norm"], kernel, randn(2, width) + 8)


@fused_kernels
def test_layer_norm_squares_in_fp32_and_has_eps_inside_the_root(kernel):
    x = tensor([300.0, -300.0] * 4).half()
    assert layer_norm(x, eps=0.0, kernel=kernel).tolist() == [1.0, -1.0] * 4
    assert not layer_norm(x * 0, kernel=kernel).any()
    assert_right(FUNCTIONS["layer_norm"], kernel, randn(2, 64, dtype=torch.bfloat16) / 1000)


@fused_kernels
@pytest.mark.parametrize("rows", [2, 140])
@pytest.mark.parametrize(
    "dtypes",
    [
        (None, None),
        (None, torch.bfloat16),
        (torch.float32, None),
        (torch.bfloat16, torch.float32),
        (torch.float16,) * 2,
    ],
    ids=str,
)
def test_layer_norms_parameters_may_be_missing_or_of_another_dtype(kernel, rows, dtypes):
    def call(norm, x, *given):
        given = list(given)
        return norm(x, *(given.pop(0) if dtype else None for dtype in dtypes))

    inputs = [randn(rows, 43, dtype=torch.bfloat16), *(randn(43, dtype=dtype) for dtype in dtypes if dtype)]
    results = with_gradients(lambda *t: call(lambda *all: layer_norm(*all, kernel=kernel), *t), inputs)
    expected = with_gradients(lambda *t: call(FUNCTIONS["layer_norm"].formula, *t), [t.double() for t in inputs])
    assert [t.dtype for t in results] == [torch.bfloat16, *(t.dtype for t in inputs)]
    for actual, wanted in zip(results, expected, strict=True):
        assert_near(actual, wanted)


@with_auto
@pytest.mark.parametrize("arguments", [(24,), ([4, 24], 1e-3), (24, 1e-5, False), (24, 1e-5, True, False)], ids=str)
def test_the_layer_norm_module_stands_in_for_pytorchs(kernel, arguments):
    theirs, ours = torch.nn.LayerNorm(*arguments, device=DEVICE), LayerNorm(*arguments, device=DEVICE, kernel=kernel)
    for parameter in theirs.parameters():
        parameter.data.normal_()
    ours.load_state_dict(theirs.state_dict())
    x = randn(2, 4, 24) / 100
    assert_close(copy.deepcopy(ours)(x), theirs(x))


@our_kernels
def test_a_chunk_of_minus_infinity_alone_makes_no_nan(kernel):
    x = torch.full((2, 8192), -math.inf, device=DEVICE)
    x[0, -1] = 0
    y, log_y = softmax(x, kernel=kernel), log_softmax(x, kernel=kernel)
    assert y[0].tolist() == [0.0] * 8191 + [1.0] and torch.equal(log_y[0], x[0])
    assert y[1].isnan().all() and log_y[1].isnan().all()


@fused_kernels
@pytest.mark.parametrize(("size", "dim"), [((3, 5, 4), 0), ((3, 5, 4), -2), ((), 0), ((2, 0), 1), ((3, 1), 1)], ids=str)
def test_softmax_along_any_dimension(kernel, size, dim):
    x = randn(*size)
    results = with_gradients(lambda x: softmax(x, dim, kernel=kernel), [x])
    assert results[0].is_contiguous()
    assert_close(results, with_gradients(lambda x: x.softmax(dim), [x]))


@with_auto
def test_an_ignored_row_does_not_set_the_gradient_of_the_others(kernel):
    loss = lambda x: cross_entropy(x, tensor([-100, 0]), reduction="none", kernel=kernel)  # noqa: E731
    _, dx = with_gradients(loss, [torch.zeros(2, 2, device=DEVICE)], tensor([0.0, 2.0]))
    assert_close(dx, tensor([[0.0, 0.0], [-1.0, 1.0]]))


@with_auto
def test_label_smoothing_counts_only_the_rows_that_are_not_ignored(kernel):
    x, target = torch.zeros(4, 2, device=DEVICE), tensor([0, -100, 1, -100])
    assert cross_entropy(x, target, label_smoothing=0.1, kernel=kernel).item() == pytest.approx(0.6931, abs=1e-4)


@with_auto
def test_with_every_row_ignored_the_mean_is_nan_and_the_gradient_zero(kernel):
    x = randn(2, 9)
    x[0, 0] = math.nan
    loss, dx = with_gradients(lambda x: cross_entropy(x, tensor([3, 3]), ignore_index=3, kernel=kernel), [x])
    assert loss.isnan() and not dx.any()


@pytest.mark.parametrize("kernel", ["cuda_fused", "triton_fused", "auto", "torch"])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.3])
def test_class_weights_and_reductions_are_pytorchs(kernel, reduction, smoothing):
    x, target, weight = randn(5, 19), tensor([0, 18, -1, 4, 4]), randn(19).abs()
    options = {"weight": weight, "ignore_index": -1, "label_smoothing": smoothing, "reduction": reduction}
    results = with_gradients(lambda x: cross_entropy(x, target.int(), **options, kernel=kernel), [x])
    assert_close(results, with_gradients(lambda x: F.cross_entropy(x, target, **options), [x]))


@with_auto
@pytest.mark.parametrize("stray", [9, -1, 1 << 40])
def test_a_target_that_is_no_class_raises_on_the_cpu_and_is_nan_on_a_gpu(kernel, stray):
    x, target = randn(2, 9), tensor([stray, 1])
    with pytest.raises(IndexError, match=f"target holds {stray}, but the logits have the classes 0 to 8"):
        cross_entropy(x.cpu(), target.cpu())
    with pytest.raises(IndexError, match="tokens holds -100"):
        token_log_probs(x.cpu(), torch.tensor([-100, 1]))
    launch = backend("cross_entropy", kernel.replace("auto", "cuda_two_stage"), ON_GPU)
    loss, statistics = launch.forward(x, target, x[0].abs(), -100, 0.0, 1.0, False)
    (dx,) = launch.backward(x, target, x[0].abs(), statistics, torch.ones_like(loss), None, -100, 0.0, 1.0)
    assert loss.isnan().tolist() == [True, False] and dx[0].isnan().all() and dx[1].isfinite().all()


@pytest.mark.parametrize("kernel", [*KERNELS, "auto", "torch"])
def test_the_entropy_is_finite_where_logits_are_minus_infinity(kernel):
    x, tokens = randn(2, 9000), tensor([8999, 8995])
    x[:, :8990] = -math.inf
    entropy = lambda x, tokens: token_log_probs(x, tokens, 0.5, entropy=True, kernel=kernel)[1]  # noqa: E731
    whole, dx = with_gradients(entropy, [x, tokens])
    part, of_part = with_gradients(lambda x: torch.distributions.Categorical(logits=x * 2).entropy(), [x[:, 8990:]])
    assert_close((whole, dx), (part, F.pad(of_part, (8990, 0))))


@pytest.mark.parametrize("name", ["cross_entropy", "smoothed", "token_log_probs"])
@pytest.mark.parametrize("elements", [10, 50, 200])
def test_auto_on_the_cpu_takes_a_slice_in_blocks_of_any_size(name, elements, monkeypatch):
    monkeypatch.setattr(blockwise, "_BLOCK_ELEMENTS", elements)
    assert_right(FUNCTIONS[name], "auto", torch.randn(3, 5, 21).bfloat16()[:, :-1])
