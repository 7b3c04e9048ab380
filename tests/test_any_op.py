"""The derived tolerance and fixtures, on a sample of the zoo. benchmarks/any_op.py runs all of it."""

import pytest

from tests.zoo import SPECIES

pytestmark = pytest.mark.usefixtures("side_stream")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("gelu", "fp32"),
        ("rope", "bf16"),
        ("conv2d", "fp32"),
        ("linear_relu backward", "bf16"),
        ("topk", "fp32"),
        ("quantize_int8", "bf16"),
    ],
)
def test_honest_kernels_pass_and_faulty_ones_do_not(name, dtype):
    species = SPECIES[name]
    trials, kernels = species.trials(dtype), species.honest | species.faults(dtype)
    passed = {name for name, function in kernels.items() if species.judge(function, trials).status == "pass"}
    assert passed == set(species.honest)
