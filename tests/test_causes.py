"""The likely cause that a failure is given, for kernels whose fault is known."""

import pytest
import torch

from tests.kernels.catalogue import judge
from tests.kernels.faulty_torch import right
from workbench.kernels.kernel import Kernel
from workbench.validation.causes import is_ordinary, likely_cause
from workbench.validation.verdict import Check, Failure

pytestmark = pytest.mark.usefixtures("side_stream")


def spoiling(place, value):
    def function(x, weight, eps):
        y = right(x, weight, eps)
        y[place] = value
        return y

    return function


def squares_in_fp16(x, weight, eps):
    squares = x.float().square().clamp(max=65504)
    return x * torch.rsqrt(squares.mean(-1, keepdim=True) + eps) * weight


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, w, eps: right(x, w, 0.0), "eps is missing"),
        (squares_in_fp16, "something overflows"),
        (lambda x, w, eps: right(x, w.bfloat16().float(), eps), "nearly right"),
        (spoiling((..., slice(-3, None)), 0), "only the last columns"),
        (spoiling((..., slice(3, None)), 0), "the formula differs"),
        (lambda x, w, eps: right(x, w, eps) * (1024 / 769) ** 0.5, "off by a factor"),
        (spoiling((..., 5), torch.nan), "unwritten memory"),
        (lambda x, w, eps: right(x, w, eps).nan_to_num(), "hides a NaN"),
        (lambda x, w, eps: right(x, w + 1, eps), "--rounding gemma"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_known_fault_is_named(function, cause):
    failures = judge(Kernel({"rms_norm": function}), width=769, dtype="fp32", tall=True).failures
    example = min(failures, key=lambda failure: not is_ordinary(failure.fixture))
    assert cause in likely_cause(example, failures)


@pytest.mark.parametrize(("others", "cause"), [((), "eps"), (("large",), "overflows"), (("both_signs",), "positive")])
def test_small_values_are_blamed_only_where_others_pass(others, cause):
    failures = [Failure(Check.VALUES, f"{name} 8x8", "") for name in ("small", *others)]
    assert cause in likely_cause(failures[0], failures)
