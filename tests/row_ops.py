"""The library's softmax, LayerNorm and loss functions behind one signature, each with its formula in FP64."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import DEVICE
from workbench import cross_entropy, layer_norm, log_softmax, softmax, token_log_probs

KERNELS = ["cuda_fused", "cuda_two_stage", "triton_fused", "triton_two_stage"]


def no_others(x):
    return []


def parameters(x):
    return [torch.randn(x.shape[-1], device=x.device).to(x.dtype) for _ in range(2)]


def tokens(x):
    return [torch.randint(x.shape[-1], x.shape[:-1], device=x.device)]


def class_weights(x):
    return 1 + torch.arange(x.shape[-1], device=x.device) % 3 / 2


def loss(x, target, **options):
    return F.cross_entropy(x.reshape(-1, x.shape[-1]), target.flatten(), reduction="none", **options).view(target.shape)


def log_probs_and_entropy(x, chosen):
    log_p = (x / 0.7).log_softmax(-1)
    return torch.stack([log_p.gather(-1, chosen[..., None])[..., 0], -(log_p.exp() * log_p).sum(-1)], -1)


@dataclass(frozen=True)
class Function:
    ours: Callable  # (x, *others, kernel)
    formula: Callable  # (x, *others)
    others: Callable = no_others  # what goes with an x
    terms_of_dx: Callable | None = None  # (y, dy), where dx is a difference worked out from the rounded result


FUNCTIONS = {
    "softmax": Function(
        softmax, lambda x: x.softmax(-1), terms_of_dx=lambda y, dy: (y * dy, y * (y * dy).sum(-1, keepdim=True))
    ),
    "log_softmax": Function(
        log_softmax, lambda x: x.log_softmax(-1), terms_of_dx=lambda y, dy: (dy, y.exp() * dy.sum(-1, keepdim=True))
    ),
    "layer_norm": Function(layer_norm, lambda x, *affine: F.layer_norm(x, x.shape[-1:], *affine), parameters),
    "cross_entropy": Function(
        lambda x, target, kernel: cross_entropy(x, target, reduction="none", kernel=kernel), loss, tokens
    ),
    "smoothed": Function(
        lambda x, target, kernel: cross_entropy(
            x, target, weight=class_weights(x), label_smoothing=0.2, reduction="none", kernel=kernel
        ),
        lambda x, target: loss(x, target, weight=class_weights(x).double(), label_smoothing=0.2),
        tokens,
    ),
    "token_log_probs": Function(
        lambda x, chosen, kernel: torch.stack(token_log_probs(x, chosen, 0.7, entropy=True, kernel=kernel), -1),
        log_probs_and_entropy,
        tokens,
    ),
}
MAIN = ["softmax", "layer_norm", "cross_entropy"]


def over(names):
    return pytest.mark.parametrize("function", [FUNCTIONS[name] for name in names], ids=list(names))


every_function, main_functions = over(FUNCTIONS), over(MAIN)
our_kernels = pytest.mark.parametrize("kernel", KERNELS)
fused_kernels = pytest.mark.parametrize("kernel", ["cuda_fused", "triton_fused"])


def randn(*size, dtype=torch.float32):
    return torch.randn(size, device=DEVICE).to(dtype)


def usual_dy(y):
    return torch.arange(y.numel(), device=y.device).view(y.shape).mul(7).remainder(13).sub(5.5).div(4)


def with_gradients(call, inputs, dy=None):
    """The result, and the gradient of each floating input."""
    leaves = [t.detach().requires_grad_(t.is_floating_point()) for t in inputs]
    y = call(*leaves)
    dy = usual_dy(y) if dy is None else dy
    return [y.detach(), *torch.autograd.grad(y, [t for t in leaves if t.requires_grad], dy.to(y.dtype))]


def run(function, kernel, x, *others):
    return with_gradients(lambda *inputs: function.ours(*inputs, kernel=kernel), [x, *others])


def exact(function, *inputs):
    return with_gradients(function.formula, [t.double() if t.is_floating_point() else t for t in inputs])


def assert_near(actual, expected, terms=None):
    """Within one rounding of the element, and fp32's errors in the row's largest, or in the largest of `terms`."""
    sizes = (expected if terms is None else terms).nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True)
    info = torch.finfo(actual.dtype)
    bound = info.eps / 2 * expected.abs() + 2e-5 * sizes + info.smallest_normal * info.eps + 1e-7
    assert actual.shape == expected.shape and torch.equal(actual.isnan(), expected.isnan())
    excess = ((actual.double() - expected).abs() / bound).nan_to_num(0)
    assert excess.max() <= 1, f"{excess.max():.2f} times the bound"


def assert_all_near(function, results, expected, dy):
    """A gradient that is worked out from the result is judged from the result that was returned."""
    assert_near(results[0], expected[0])
    if function.terms_of_dx:
        first, second = function.terms_of_dx(results[0].double(), dy.double())
        assert_near(results[1], first - second, first.abs() + second.abs())
        return
    for actual, wanted in zip(results[1:], expected[1:], strict=True):
        assert_near(actual, wanted)


def assert_right(function, kernel, x, others=None):
    others = function.others(x) if others is None else others
    results = run(function, kernel, x, *others)
    assert_all_near(function, results, exact(function, x, *others), usual_dy(results[0]))
