import time
from pathlib import Path

import pytest
import torch

from workbench.building.toolchain import find_nvcc
from workbench.kernels.registry import OURS
from workbench.ops import find_op
from workbench.ops.inputs import Fixture, Inputs
from workbench.ops.outline import Options
from workbench.ops.shape import Shape
from workbench.validation.comparison import compare
from workbench.validation.trials import prepare

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
SAMPLES = ROOT / "tests" / "samples"
ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")
FUSED = ["cuda_fused", "triton_fused"]
EPS = 1e-6

every_kernel = pytest.mark.parametrize("kernel", OURS)
every_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
needs_nvcc = pytest.mark.skipif(not (find_nvcc() and torch.version.cuda), reason="needs nvcc and a CUDA build of torch")

HONEST = """
import torch

def rms_norm(x, weight, eps):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)
"""
NO_EPS = HONEST.replace("weight, eps)\n", "weight, 0.0)\n")


def doing(statement):
    """An honest kernel's file, which first runs this statement in each call."""
    return HONEST.replace("import torch", "import ctypes, os, subprocess, sys, time, torch").replace(
        "    return", f"    {statement}\n    return"
    )


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def randn(*size, dtype=torch.float32):
    return torch.randn(size, device=DEVICE).to(dtype)


def assert_right(outputs, x, weight, eps=EPS, op="forward", weight_offset=0.0, **others):
    """Against the FP64 reference, within the op's own tolerance."""
    first = {name: others.pop(name) for name in ["residual"] if name in others}
    values = {"x": x, **first, "weight": weight, "eps": eps, **others}
    inputs = Inputs(values, Shape(x.shape if x.dim() > 1 else (1, *x.shape)), x.dtype, ("weight",)).map(torch.detach)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
    if x.dim() == 1:
        inputs, outputs = (
            inputs.updated({n: t[None] for n, t in inputs.activations().items()}),
            [y[None] for y in outputs],
        )
    described = find_op(op, Options(rounding="gemma" if weight_offset else "once"))
    assert compare(outputs, prepare(described, Fixture("test", inputs))).failure is None


def gradients(function, x, weight, dy):
    leaves = [x.detach().requires_grad_(), weight.detach().requires_grad_()]
    return torch.autograd.grad(function(*leaves), leaves, dy)


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
