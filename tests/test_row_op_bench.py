"""Softmax, LayerNorm and cross-entropy as built-in ops: what their bounds admit, and `explain`."""

import functools
from collections import Counter
from dataclasses import replace

import pytest
from triton.runtime.jit import JITFunction

from tests.helpers import DEVICE, ON_GPU
from tests.kernels.faulty_row_ops import HONEST
from workbench.cli.parser import make_parser
from workbench.cli.planning import make_plan
from workbench.explaining.facts import Target
from workbench.explaining.triton_launches import triton_launches
from workbench.kernels.kernel import Kernel
from workbench.kernels.loader import built_in_kernels, load_kernel
from workbench.kernels.registry import DEFAULT
from workbench.ops import find_op
from workbench.ops.shape import Shape
from workbench.ops.tensors import DTYPES
from workbench.validation.trials import make_trials
from workbench.validation.validator import validate

pytestmark = pytest.mark.usefixtures("side_stream")
get_op = functools.cache(find_op)


@functools.cache
def trials(label, width, dtype):
    op = get_op(label)
    return make_trials(op, op.fixtures(Shape((5, width)), DTYPES[dtype], DEVICE, 0))


def judge(kernel, label, width=769, dtype="fp32"):
    kernel = kernel if isinstance(kernel, Kernel) else Kernel({get_op(label).name: kernel})
    return validate(kernel, get_op(label), trials(label, width, dtype))


def built_in(name, op):
    return load_kernel(replace(DEFAULT[name], library=op), get_op(op), ON_GPU)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("op", "name"), [(op, name) for op in HONEST for name in [*HONEST[op], "torch"]])
def test_an_honest_kernel_passes_forward_and_backward(op, name, dtype):
    kernel = HONEST[op].get(name) or built_in(name, op)
    for width in (1, 7, 769):
        assert judge(kernel, f"{op} backward", width, dtype).failures == ()


@pytest.mark.parametrize("op", HONEST)
@pytest.mark.parametrize(
    ("name", "dtype"), [("cuda_fused", "fp32"), ("cuda_two_stage", "fp16"), ("triton_fused", "bf16")]
)
def test_our_kernels_pass_forward_and_backward(op, name, dtype):
    verdict = judge(built_in(name, op), f"{op} backward", 289 if name.startswith("cuda") else 32, dtype)
    assert verdict.failures == () and verdict.repeatable


@pytest.mark.parametrize(
    ("options", "counts"), [([], {"bf16": 7, "fp32": 2}), (["--dtype", "fp16,fp32"], {"fp16": 7, "fp32": 2})]
)
def test_a_suite_has_its_own_shapes_for_each_width_of_dtype(options, counts):
    plan = make_plan(make_parser()[0].parse_args(["compare", "--op", "cross_entropy", "--suite", "full", *options]))
    assert Counter(case.dtype for case in plan.cases if case.timed) == counts


@pytest.mark.parametrize(
    ("op", "launches"),
    [
        ("softmax", ["fused_kernel"]),
        ("layer_norm", ["backward_kernel", "weight_kernel"]),
        ("cross_entropy", ["reduce_kernel", "write_kernel"]),
    ],
)
def test_explain_is_given_the_launches_of_the_timed_call(op, launches, monkeypatch):
    launched, described = [], get_op(f"{op} backward")
    monkeypatch.setattr(JITFunction, "run", lambda function, *_, **__: launched.append(function.__name__))
    inputs = described.blank_inputs(Shape((4096, 2048)), DTYPES["bf16"])
    entry, target = replace(DEFAULT["triton_fused"], library=op), Target("90", 132, 227 << 10, "")
    built_in_kernels(op).launch_triton(entry, described, inputs, target)
    assert launched == launches


@pytest.mark.parametrize("op", ["rms_norm", "softmax"])
def test_explain_sees_our_triton_launch_on_a_card_that_has_kept_it(op):
    described, entry = get_op(op), replace(DEFAULT["triton_fused"], library=op)
    inputs, target = described.draw(Shape((4, 64)), DTYPES["bf16"], DEVICE), Target("90", 132, 227 << 10, "", "A card")
    described.bind(load_kernel(entry, described, ON_GPU).function_for(described, inputs), inputs)()
    assert [each.name for each in triton_launches(entry, described, inputs, target, False)] == ["fused_kernel"]
