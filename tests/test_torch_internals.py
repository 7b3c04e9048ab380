"""Each private name of PyTorch that the bench uses still does what it is used for."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from workbench import torch_internals as internals

aten = torch.ops.aten


class Lister(internals.Observer):
    def __init__(self, looks_inside=False):
        super().__init__()
        self.looks_inside, self.seen = looks_inside, []

    def observe(self, operator, args, kwargs):
        self.seen.append(operator.overloadpacket.__name__)
        return operator(*args, **kwargs)


@torch.library.custom_op("internals::sine", mutates_args=())
def sine(x: torch.Tensor) -> torch.Tensor:
    return x.sin()


@pytest.mark.parametrize(("looks_inside", "seen"), [(False, ["sine"]), (True, ["sin"])])
def test_an_observer_sees_an_operator_or_its_inside(looks_inside, seen):
    x = torch.ones(2)
    with Lister(looks_inside) as lister:
        sine(x)
        with internals.without_modes():
            x.cos()
    assert lister.seen == seen


def test_schemas():
    assert internals.named_arguments(aten.add.Tensor, (1, 2), {}) == {"self": 1, "other": 2, "alpha": 1}
    assert internals.written_arguments(aten.add.out) == ["out"]
    assert aten._softmax.default in internals.decompositions(["_softmax", "no_such_operator"])
    assert internals.demangle("_Z1fi") == "f(int)"


def test_a_mode_that_was_left_on_can_be_taken_off():
    (get, put), mode = internals.MODES[0], TorchFunctionMode()
    mode.__enter__()
    assert get() == [mode]
    put([])
    assert get() == []


def test_a_mode_stays_on_in_a_backward_pass():
    seen = []

    class Mode(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            with internals.in_backward_too(self, func):
                return func(*args, **kwargs or {})

    x = torch.ones((), requires_grad=True)
    y = x * 2
    y.register_hook(torch.cos)
    with Mode():
        torch.autograd.grad(y, x)
    assert torch.cos in seen
