import pytest
import torch
import triton
import triton.language as tl

from tests.helpers import ON_GPU
from tests.kernels.catalogue import HERE, judge
from workbench.kernels.emulation import rewrite
from workbench.kernels.interpreter import interpreted
from workbench.kernels.loading import load_kernel
from workbench.kernels.registry import Entry, source_files

FEATURES = Entry("features", "file", path=str(HERE / "features.cu"))


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_a_file_with_every_promised_feature_passes(dtype, side_stream):
    assert judge(load_kernel(FEATURES, ON_GPU), width=1024, dtype=dtype).status == "pass"


def test_a_header_is_part_of_a_kernels_sources():
    assert [path.name for path in source_files(FEATURES)] == ["features.cu", "features.cuh"]


def test_the_rewrite_keeps_lines_strings_and_shifts():
    source = 'puts("// text");\n/* k<<<1,\n1>>>() */\nk<A<int>>\n<<<n >> 1,\n32>>>(f(a),\nb);\nlast'
    rewritten = rewrite(source)
    assert rewritten.splitlines().index("last") == source.splitlines().index("last")
    assert '"// text"' in rewritten and "Launch(n >> 1,\n32)" in rewritten and "<<<" not in rewritten


@triton.jit
def bf16_kernel(x, y):
    values = tl.load(x + tl.arange(0, 256)).to(tl.bfloat16)
    tl.store(y + tl.arange(0, 256), values * values + values)


def test_tritons_interpreter_rounds_bf16_as_pytorch_does():
    x, y = torch.randn(256), torch.empty(256, dtype=torch.bfloat16)
    with interpreted():
        bf16_kernel[(1,)](x, y)
    assert torch.equal(y, x.bfloat16() * x.bfloat16() + x.bfloat16())
