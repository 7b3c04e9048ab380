"""The library on what is no plain tensor, and under PyTorch's transforms: right, or refused by name."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

from tests.helpers import DEVICE, FUSED, randn
from tests.row_ops import FUNCTIONS, Function, parameters
from workbench import LayerNorm, RMSNorm, add_rms_norm, layer_norm, rms_norm, token_log_probs
from workbench.models.agreement import counting_launches

KERNEL = "cuda_fused"
EVERY = FUNCTIONS | {
    "rms_norm": Function(
        rms_norm, lambda x, weight: F.rms_norm(x, x.shape[-1:], weight, 1e-6), lambda x: parameters(x)[:1]
    ),
    "add_rms_norm": Function(
        lambda x, other, weight, kernel: torch.mul(*add_rms_norm(x, other, weight, kernel=kernel)),
        lambda x, other, weight: F.rms_norm(x + other, x.shape[-1:], weight, 1e-6) * (x + other),
        lambda x: [torch.randn_like(x), parameters(x)[0]],
    ),
}
every_function = pytest.mark.parametrize("function", EVERY.values(), ids=EVERY)


def loss_of(f):
    return lambda *values: f(*values).sin().sum()


def leaves(values):
    return [each.detach().requires_grad_() for each in values]


def twice_backward(f, *values):
    first = torch.autograd.grad(loss_of(f)(*(values := leaves(values))), values, create_graph=True)
    return torch.autograd.grad(sum(each.square().sum() for each in first), values)


def offloaded(f, *values):
    with torch.autograd.graph.save_on_cpu():
        return twice_backward(f, *values)


def with_a_tangent(f, x, *others):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.flip(-1)), *others)))


def of_all(values):
    return tuple(range(len(values)))


TRANSFORMS = {
    "jvp": lambda f, *values: torch.func.jvp(f, values, tuple(each.flip(-1) for each in values)),
    "jacrev": lambda f, *values: torch.func.jacrev(f, of_all(values))(*values),
    "hessian": lambda f, *values: torch.func.hessian(loss_of(f))(*values),
    "vmap of x": lambda f, x, *others: torch.vmap(lambda x: f(x, *others), 1)(torch.stack([x, x.cos()], 1)),
    "vmap of all": lambda f, *values: torch.vmap(f)(*(torch.stack([each, each.cos()]) for each in values)),
    "a gradient for each sample": lambda f, x, *others: torch.vmap(
        lambda x: torch.func.grad(loss_of(f), of_all([x, *others]))(x, *others)
    )(torch.stack([x, x.cos()])),
    "batched gradients": lambda f, *values: torch.autograd.functional.jacobian(f, values, vectorize=True),
    "twice backward": twice_backward,
    "the same with hooks on saved tensors": offloaded,
    "forward mode": with_a_tangent,
}


def split(function, x):
    """Ours and the formula as functions of the floating-point arguments alone, and those."""
    others = function.others(x)
    fixed = [each for each in others if not each.is_floating_point()]
    return (
        lambda *values, kernel=KERNEL: function.ours(*values, *fixed, kernel=kernel),
        lambda *values: function.formula(*(each.double() for each in values), *fixed).to(values[0].dtype),
        [x, *(each for each in others if each.is_floating_point())],
    )


@every_function
@pytest.mark.parametrize("kernel", [KERNEL, "auto"])
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transform_gives_what_it_gives_for_the_formula(transform, kernel, function):
    ours, formula, values = split(function, randn(3, 8))
    ours(*values, kernel=kernel)  # which leaves a shortcut
    found = transform(lambda *values: ours(*values, kernel=kernel), *values)
    assert_close(found, transform(formula, *values), rtol=1e-3, atol=1e-4)


def test_a_named_kernel_still_runs_under_vmap_and_only_once():
    with counting_launches() as counts:
        torch.vmap(torch.func.grad(loss_of(lambda x: rms_norm(x, kernel=KERNEL))))(randn(5, 2, 8))
    assert counts == {KERNEL: 1}


def test_a_second_derivative_counts_a_weight_that_comes_from_x_once():
    def through(norm):
        return twice_backward(lambda x: norm(x, x[0], x[1]), x)

    x = randn(3, 8)
    ours = through(lambda *values: layer_norm(*values, kernel=KERNEL))
    assert_close(ours, through(lambda x, *affine: F.layer_norm(x, (8,), *affine)), rtol=1e-3, atol=1e-4)


def negated_lazily(tensor):
    """The same values, over memory that has their negatives."""
    return torch._neg_view(-tensor)


@every_function
@pytest.mark.parametrize("kernel", FUSED)
def test_no_argument_and_no_gradient_is_read_past_its_wrapper(kernel, function):
    ours, _, values = split(function, randn(3, 8))

    def results(wrapped):
        own = leaves(values)
        given = [negated_lazily(each) if index == wrapped else each for index, each in enumerate(own)]
        y = ours(*given, kernel=kernel)
        dy = y.detach().cos()
        return y, torch.autograd.grad(y, own, negated_lazily(dy) if wrapped == len(values) else dy)

    plain = results(None)
    for wrapped in range(len(values) + 1):
        assert_close(results(wrapped), plain)


@every_function
def test_auto_leaves_fp64_to_pytorch_and_a_named_kernel_refuses_it(function):
    ours, formula, values = split(function, randn(3, 8, dtype=torch.float64))
    assert_close(ours(*values, kernel="auto"), formula(*values), rtol=1e-12, atol=1e-12)
    with pytest.raises(TypeError, match="cuda_fused cannot take float64"):
        ours(*values)


def test_the_same_for_a_jagged_tensor_and_for_an_unknown_wrapper():
    rows = [randn(2, 8), randn(5, 8)]
    jagged, pair = torch.nested.nested_tensor(rows, layout=torch.jagged), TwoTensor(rows[0], rows[0].cos())
    assert_close(layer_norm(jagged).unbind(), [layer_norm(each) for each in rows])
    assert_close(rms_norm(pair).b, rms_norm(rows[0].cos()))
    for x, name in ((jagged, "a nested"), (pair, "a TwoTensor")):
        with pytest.raises(TypeError, match=f"cannot take {name}"):
            rms_norm(x, kernel=KERNEL)


@pytest.mark.parametrize("kind", [RMSNorm, LayerNorm])
def test_fx_traces_our_modules(kind):
    model, x = torch.nn.Sequential(kind(8, device=DEVICE, kernel=KERNEL)), randn(3, 8)
    assert torch.equal(torch.fx.symbolic_trace(model)(x), model(x))


@pytest.mark.parametrize("kernel", FUSED)
def test_two_threads_at_once(kernel):
    batches, interval = randn(12, 8, 512), sys.getswitchinterval()
    alone = [rms_norm(x, kernel=kernel) for x in batches]
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert_close(list(pool.map(lambda x: rms_norm(x, kernel=kernel), batches)), alone, rtol=0, atol=0)
    finally:
        sys.setswitchinterval(interval)


@every_function
@pytest.mark.parametrize("kernel", FUSED)
def test_a_subclass_with_the_usual_torch_function_is_kept(function, kernel):
    class Tagged(torch.Tensor):
        pass

    x = randn(3, 8)
    others = function.others(x)
    plain, tagged = (function.ours(each, *others, kernel=kernel) for each in (x, x.as_subclass(Tagged)))
    assert type(tagged) is Tagged and torch.equal(tagged, plain)


@pytest.mark.parametrize("entropy", [None, 0, 1, np.False_, np.True_])
def test_an_option_may_be_anything_that_is_true_or_false(entropy):
    found = token_log_probs(randn(3, 8), torch.arange(3, device=DEVICE), entropy=entropy, kernel=KERNEL)
    assert isinstance(found, tuple) == bool(entropy)
