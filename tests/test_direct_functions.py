"""The bindings' functions as Python calls them, with no dispatcher between."""

import gc
import sys
import weakref

import pytest
import torch

from tests.helpers import ON_GPU, randn
from workbench.building.extension import direct_function, extension


@pytest.fixture
def forward():
    return direct_function("rms_norm", "rmsnorm_fused", ON_GPU)


@pytest.mark.parametrize("options", [(1e-6, 0.0, False), (1, 1, True)])
@pytest.mark.parametrize("adds", [False, True])
def test_it_gives_what_the_operator_does(forward, adds, options):
    x, weight = randn(3, 40, dtype=torch.bfloat16), torch.nn.Parameter(randn(40, dtype=torch.bfloat16))
    arguments = x, x.cos() if adds else None, weight, *options
    expected = extension("rms_norm", ON_GPU).rmsnorm_fused(*arguments)
    torch.testing.assert_close(forward(*arguments), expected, rtol=0, atol=0)


def test_it_keeps_hold_of_nothing(forward):
    x = randn(3, 40)
    before = sys.getrefcount(x), x._use_count()
    result = weakref.ref(forward(x, None, None, 1e-6, 0.0, False)[0])
    gc.collect()
    assert result() is None and (sys.getrefcount(x), x._use_count()) == before


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (lambda x: (x, None, None), TypeError),
        (lambda x: (x, None, None, "small", 0.0, False), TypeError),
        (lambda x: (x, [1.0], None, 1e-6, 0.0, False), AttributeError),
        (lambda x: (x[:1].expand(1 << 50, 40), None, None, 1e-6, 0.0, False), RuntimeError),  # out of memory
    ],
)
def test_a_failure_is_an_exception_and_the_next_call_works(forward, arguments, error):
    x = randn(3, 40)
    with pytest.raises(error):
        forward(*arguments(x))
    assert forward(x, None, None, 1e-6, 0.0, False)[0].shape == x.shape
