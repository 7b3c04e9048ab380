"""Softmax, LayerNorm and the loss as a part of PyTorch: operators, compilation, autocast, memory and errors."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from tests.helpers import DEVICE
from tests.row_ops import FUNCTIONS, every_function, over, randn, run, with_gradients
from workbench.nn import cross_entropy as loss_operators
from workbench.nn import layer_norm as norm_operators
from workbench.nn import softmax as softmax_operators
from workbench.nn.cross_entropy import cross_entropy, token_log_probs
from workbench.nn.layer_norm import LayerNorm, layer_norm
from workbench.nn.softmax import softmax

KERNEL = "cuda_fused"


def leaf(*size):
    return randn(*size).requires_grad_()


def rows():
    return randn(3, 2, 24).transpose(0, 1)


def target():
    return torch.randint(24, (2, 3), device=DEVICE)


OPERATORS = {
    "softmax": lambda: (softmax_operators.FORWARD, rows().requires_grad_(), False),
    "softmax_backward": lambda: (softmax_operators.BACKWARD, rows(), rows(), True),
    "layer_norm": lambda: (norm_operators.FORWARD, rows().requires_grad_(), leaf(24), leaf(24), 1e-5, True),
    "layer_norm_backward": lambda: (norm_operators.BACKWARD, rows(), rows(), None, randn(6, 2), True),
    "cross_entropy": lambda: (loss_operators.FORWARD, rows().requires_grad_(), target(), None, -100, 0.0, 0.7, True),
    "cross_entropy_backward": lambda: (
        *(loss_operators.BACKWARD, rows(), target(), randn(24), randn(6, 3), randn(2, 3), None, -100, 0.1, 1.0),
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(name):
    operator, *arguments = OPERATORS[name]()
    assert set(torch.library.opcheck(operator.op, (*arguments, KERNEL)).values()) == {"SUCCESS"}


def test_torch_compile_gives_the_same_bits_from_one_graph():
    def model(x, weight, bias, tokens):
        logits = softmax(layer_norm(x, weight, bias, kernel=KERNEL), kernel=KERNEL)
        log_probs, entropy = token_log_probs(logits[:, :-1], tokens, 0.7, entropy=True, kernel=KERNEL)
        return log_probs + entropy + cross_entropy(x[:, 1:], tokens, label_smoothing=0.1, kernel=KERNEL)

    torch._dynamo.reset()
    compiled = torch.compile(model, fullgraph=True, backend="inductor" if DEVICE.type == "cuda" else "aot_eager")
    for batch in (2, 3):  # the second makes the rows symbolic
        inputs = [randn(batch, 4, 24), randn(24), randn(24), torch.randint(24, (batch, 3), device=DEVICE)]
        results, expected = with_gradients(compiled, inputs), with_gradients(model, inputs)
        assert_close(results, expected)  # the compiler writes the sums around our operators
        assert torch.equal(results[2], expected[2])


def test_a_layer_norm_exported_for_inference_can_be_trained():
    norm, x = LayerNorm(24, device=DEVICE, kernel=KERNEL), randn(3, 24)
    with torch.no_grad():
        exported = torch.export.export(norm, (x,)).module()
    assert_close(with_gradients(exported, [x]), with_gradients(norm, [x]), rtol=0, atol=0)


@every_function
@pytest.mark.parametrize("kernel", [KERNEL, "auto", "torch"])
def test_autocast_changes_neither_the_dtype_nor_the_values(function, kernel):
    x = randn(3, 24, dtype=torch.bfloat16)
    others = [t.float() if t.is_floating_point() else t for t in function.others(x)]
    with torch.autocast(DEVICE.type, torch.bfloat16):
        y = function.ours(x, *others, kernel=kernel)
    assert y.dtype == (x.dtype if y.shape == x.shape else torch.float32)
    assert torch.equal(y, function.ours(x, *others, kernel=kernel))


class Allocations(TorchDispatchMode):
    """The bytes of each storage that an operator returns."""

    def __init__(self):
        super().__init__()
        self.sizes = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        for tensor in result if isinstance(result, list | tuple) else [result]:
            if isinstance(tensor, torch.Tensor):
                self.sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return result


@over(["cross_entropy", "smoothed", "token_log_probs"])
@pytest.mark.parametrize(("kernel", "size"), [(KERNEL, (2, 17, 256)), ("auto", (2, 65, 32768))])
def test_the_gradient_is_the_only_tensor_as_large_as_a_slice_of_logits(function, kernel, size):
    logits = randn(*size, dtype=torch.bfloat16)[:, :-1]
    others = function.others(logits)
    with Allocations() as allocations:
        _, dlogits = run(function, kernel, logits, *others)
    large = {address for address, nbytes in allocations.sizes.items() if nbytes >= dlogits.nbytes}
    assert large - {logits.untyped_storage().data_ptr()} == {dlogits.data_ptr()}


ERRORS = {
    "x is torch.int64": lambda x, t: softmax(x.long()),
    "dim is 2": lambda x, t: softmax(x, 2),
    "kernel is 'cuda'": lambda x, t: softmax(x, kernel="cuda"),
    "bias has 7 elements but x has width 8": lambda x, t: layer_norm(x, x[0], x[0, 1:]),
    "weight is on meta": lambda x, t: layer_norm(x, x[0].to("meta")),
    "eps is -1": lambda x, t: layer_norm(x, eps=-1),
    "does not end in normalized_shape": lambda x, t: LayerNorm(7)(x),
    "target is torch.float32": lambda x, t: cross_entropy(x, t.float()),
    "the classes are the last dimension": lambda x, t: cross_entropy(x.T, t),
    "target is on meta": lambda x, t: cross_entropy(x, t.to("meta")),
    "at least one class": lambda x, t: cross_entropy(x[:, :0], t),
    "weight has 2 elements but logits has width 8": lambda x, t: cross_entropy(x, t, weight=x[:, 0]),
    "weight requires a gradient": lambda x, t: cross_entropy(x, t, weight=leaf(8)),
    "label_smoothing is 2": lambda x, t: cross_entropy(x, t, label_smoothing=2),
    "reduction is 'max'": lambda x, t: cross_entropy(x, t, reduction="max"),
    "temperature is 0": lambda x, t: token_log_probs(x, t, 0),
}


@pytest.mark.parametrize("message", ERRORS)
def test_an_error_names_the_argument(message):
    x = randn(2, 8)
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        ERRORS[message](x, *FUNCTIONS["cross_entropy"].others(x))
