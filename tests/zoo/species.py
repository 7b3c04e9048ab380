from dataclasses import dataclass, field
from functools import cached_property

import torch

from tests.helpers import DEVICE
from workbench import Op
from workbench.kernels.kernel import Kernel
from workbench.ops.gradient import gradient_of
from workbench.ops.inputs import Fixture
from workbench.ops.shape import Shape
from workbench.ops.tensors import DTYPES, as_tuple, is_real
from workbench.validation.trials import make_trials
from workbench.validation.validator import validate


def fp32(function):
    """As most kernels work: load, compute in fp32, and round the results once."""

    def kernel(*arguments):
        dtype = next(each.dtype for each in arguments if is_real(each))
        results = as_tuple(function(*(each.float() if is_real(each) else each for each in arguments)))
        results = [each.to(dtype) if is_real(each) else each for each in results]
        return results if len(results) > 1 else results[0]

    return kernel


def randn(count=1):
    return lambda shape, dtype, device: [torch.randn(shape, dtype=dtype, device=device) for _ in range(count)]


def rand(count=1):
    return lambda shape, dtype, device: [torch.rand(shape, dtype=dtype, device=device) for _ in range(count)]


def running_sum(x, block=1, dtype=None):
    """Over the last dimension, one block after another. `dtype` is that of the accumulator."""
    total = x.new_zeros(x.shape[:-1], dtype=dtype)
    for part in x.split(block, -1):
        total = (total + part.sum(-1)).to(total.dtype)
    return total.to(x.dtype)


def in_lanes(x, lanes=32):
    """Each lane adds up every 32nd element, as a warp does."""
    return running_sum(torch.nn.functional.pad(x, (0, -x.shape[-1] % lanes)).unflatten(-1, (-1, lanes)).mT).sum(-1)


def whole(x, unit):
    """Without the columns after the last whole unit."""
    return x[..., : max(unit, x.shape[-1] // unit * unit)]


def zero_tail(y, unit):
    return torch.nn.functional.pad(whole(y, unit), (0, y.shape[-1] - whole(y, unit).shape[-1]))


def with_backward(forward, backward):
    """`backward` gets dy and the inputs, in fp32."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return fp32(forward)(*inputs)

        @staticmethod
        def backward(ctx, dy):
            return tuple(as_tuple(fp32(backward)(dy, *ctx.saved_tensors)))

    return Function.apply


@dataclass
class Species:
    name: str
    reference: object
    make_inputs: object
    shape: tuple
    honest: dict
    faulty: dict
    faulty_in_fp32: dict = field(default_factory=dict)  # by less than 16-bit rounding
    faulty_in_bf16: dict = field(default_factory=dict)  # by a bias that the reference does not have
    backward: bool = False

    @cached_property
    def op(self):
        op = Op(self.reference, self.make_inputs, [self.shape])
        return gradient_of(op) if self.backward else op

    def faults(self, dtype):
        return self.faulty | (self.faulty_in_fp32 if dtype == "fp32" else self.faulty_in_bf16)

    def given(self, dtype):
        return self.op.draw(Shape(self.shape), DTYPES[dtype], DEVICE)

    def trials(self, dtype):
        """Those of the fixtures, and the shape itself."""
        fixtures = self.op.fixtures(Shape(self.shape), DTYPES[dtype], DEVICE, 0)
        return make_trials(self.op, [Fixture("whole", self.given(dtype)), *fixtures])

    def judge(self, function, trials):
        return validate(Kernel({self.op.name: function}), self.op, trials)
