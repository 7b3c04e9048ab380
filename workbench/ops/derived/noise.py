"""How far honest arithmetic may move each step of a tape. docs/validation.md gives the reasons for the sizes."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import torch

from workbench.ops.derived.tape import Step, Tape, Value

FP32_NOISE = 2 * 2.0**-23
_TF32_NOISE = 2.0**-11  # Triton cuts the mantissa off where cuBLAS rounds it, so its errors do not average out

# They move or choose values, and round nothing. Any operator that is not listed is shaken.
_EXACT = """
    abs neg sign sgn copysign relu threshold threshold_backward hardtanh hardtanh_backward clamp clamp_min clamp_max
    maximum minimum fmax fmin max min amax amin aminmax argmax argmin sort topk kthvalue median cummax cummin
    floor ceil round trunc where masked_fill masked_select masked_scatter eq ne lt le gt ge
    clone _unsafe_view unsafe_split cat stack repeat flip roll tril triu diag_embed constant_pad_nd
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    pixel_shuffle pixel_unshuffle im2col index _unsafe_index index_select gather take embedding
    select_backward slice_backward select_scatter slice_scatter squeeze unsqueeze t transpose
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d
    empty empty_like empty_strided empty_permuted new_empty new_empty_strided zeros zeros_like new_zeros zero
    ones ones_like new_ones full full_like new_full fill scalar_tensor eye arange lift_fresh_copy
"""
EXACT = frozenset(_EXACT.split())
CASTS = frozenset(["_to_copy", "copy", "convert_element_type"])
# The relative error of an operand is that of the result, which has its own already.
_SCALING = frozenset(["mul", "div", "reciprocal", "sqrt", "rsqrt", "leaky_relu", "leaky_relu_backward"])
_ADDING = frozenset(["add", "sub", "rsub"])
# Hardware, and the usual formulas such as log(1 + x), give these to an absolute error and not a relative one.
_ABSOLUTE = frozenset(["tanh", "sigmoid", "erf", "erfc", "log", "log2", "log10", "log1p", "expm1", "sin", "cos"])
_MATMULS = frozenset(["mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addbmm", "addmv"])
_CONVOLUTIONS = frozenset(["convolution", "convolution_backward"])
_SCANS = frozenset(["cumsum", "cumprod", "logcumsumexp"])
_CHOOSING = frozenset(["argmax", "argmin", "max", "min", "topk", "sort", "kthvalue", "median", "cummax", "cummin"])

PRODUCTS = _MATMULS | _CONVOLUTIONS
TF32_BY_DEFAULT = _CONVOLUTIONS  # PyTorch's own default


@dataclass(frozen=True)
class Noise:
    """Standard deviations, relative but for `absolute` and `underflow`."""

    operands: dict[Value, float] = field(default_factory=dict)
    results: dict[Value, float] = field(default_factory=dict)
    absolute: float = 0.0
    underflow: float = 0.0  # on results that are not zero
    breaks_ties: bool = False


def _quarter_epsilon(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps / 4 if dtype in (torch.bfloat16, torch.float16) else 0.0


def _narrow_noise(tape: Tape) -> dict[Value, float]:
    """For each piece of memory, the noise of the 16-bit type in which a kernel may hold it.

    That is any value computed from 16-bit ones, even in fp32, unless it goes on in fp32 to an output of that type.
    """
    noise = {value: _quarter_epsilon(value.dtype) for value in (*tape.inputs, *tape.last_uses)}
    for step in tape.steps:
        inherited = max((noise[operand.memory] for operand in step.operands), default=0.0)
        for result in step.results:
            if result.is_inexact and not _quarter_epsilon(result.dtype):
                noise[result.memory] = max(noise[result.memory], inherited)

    def wide(values: Collection[Value]) -> set[Value]:
        return {value.memory for value in values if value.is_inexact and value.dtype.itemsize > 2}

    precise = wide(tape.outputs)
    for step in reversed(tape.steps):
        if precise & wide(step.results):
            precise |= wide(step.operands)
    return noise | dict.fromkeys(precise, 0.0)


def count_terms(step: Step) -> int:
    """How many values are added up for one element of the result."""
    sizes = [operand.shape.numel() for operand in step.operands] or [1]
    if step.name in _MATMULS:
        return step.operands[-2].shape[-1]
    if step.name in _CONVOLUTIONS:
        weight = step.named["weight"].shape
        for_input = weight[1:].numel() if step.name == "convolution" else weight.numel() // min(weight[:2])
        for_weight = sizes[0] // weight[0] if step.name == "convolution_backward" else 0
        return int(max(for_input, for_weight))
    if step.name in _SCANS and step.operands[0].shape:
        return int(step.operands[0].shape[step.named["dim"]])
    return max(sizes) // max(1, min(result.shape.numel() for result in step.results))


def _terms_of(step: Step, operands: list[Value]) -> list[Value]:
    """To shake a product it is enough to shake one factor, and the smaller is quicker."""
    if step.name == "convolution_backward":
        return operands[:1]
    if step.name not in PRODUCTS:
        return operands
    factors = operands[:2] if step.name == "convolution" else operands[-2:]
    return [min(factors, key=lambda factor: factor.shape.numel()), *(each for each in operands if each not in factors)]


def _has_inexact_number(step: Step, dtype: torch.dtype) -> bool:
    """As in `x > 0.1`, where a kernel may take 0.1 in x's dtype or in a wider one."""
    numbers = [value for value in step.named.values() if isinstance(value, float) and math.isfinite(value)]
    return any(float(torch.tensor(number, dtype=torch.float64).to(dtype)) != number for number in numbers)


def chooses_an_index(step: Step) -> bool:
    """Among equal scores, in an order that the reference does not promise."""
    is_choice = step.name in _CHOOSING or step.name.endswith("_with_indices")
    return is_choice and step.results[-1].dtype == torch.int64 and not step.named.get("stable")


def _chained_sums(tape: Tape) -> set[Step]:
    """Additions of three or more terms, which a kernel may take in another order."""
    chained = set()
    for step in (step for step in tape.steps if step.name in _ADDING):
        for earlier in (tape.producers.get(operand) for operand in step.operands):
            if earlier and earlier.name in _ADDING:
                chained |= {step, earlier}
    return chained


def _of_cast(step: Step, tape: Tape) -> Noise:
    """A cast allows a rounding. That of an output is in the bound already."""
    source, result = step.operands[-1], step.results[0]
    is_last = result in tape.outputs and tape.last_uses[result] is step
    if source.dtype == result.dtype or is_last or not _quarter_epsilon(result.dtype):
        return Noise()
    return Noise(results={result: _quarter_epsilon(result.dtype)}, underflow=_underflow(result))


def _of_exact(step: Step, value: Value, narrow: float) -> Noise:
    """`value` is its result or, for a comparison, its first operand."""
    if not _has_inexact_number(step, value.dtype):
        return Noise(breaks_ties=chooses_an_index(step))
    sigma = math.hypot(FP32_NOISE, narrow)
    operands = [operand for operand in step.operands if operand.is_inexact]
    return Noise(dict.fromkeys(operands, sigma), {value: sigma} if value in step.results else {})


def _underflow(result: Value) -> float:
    return 2.0**-26 if result.dtype == torch.float16 else 0.0  # a quarter of the smallest subnormal


def _of_arithmetic(step: Step, narrow: float, is_chained: bool, in_tf32: bool) -> Noise:
    operands = [operand for operand in step.operands if operand.is_inexact]
    results = [result for result in step.results if result.is_inexact]
    is_pointwise = torch.Tag.pointwise in step.operator.tags
    fp32 = FP32_NOISE * (1 if is_pointwise else max(1, math.sqrt(count_terms(step)) / 4))
    on_results = math.hypot(fp32, narrow, _TF32_NOISE * in_tf32)
    if step.name in _SCALING:
        on_operands = {}
    elif is_pointwise and not is_chained and (len(operands) == 1 or step.name in _ADDING):
        on_operands = dict.fromkeys(operands, fp32)
    else:
        on_operands = dict.fromkeys(_terms_of(step, operands), on_results)
    absolute = FP32_NOISE * (step.name in _ABSOLUTE)
    return Noise(on_operands, dict.fromkeys(results, on_results), absolute, _underflow(results[0]))


def plan_noise(tape: Tape, tf32: Collection[str] = ()) -> dict[Step, Noise]:
    """`tf32` names the operators whose fp32 factors may be rounded to that format."""
    narrow, chained, plan = _narrow_noise(tape), _chained_sums(tape), {}
    for step in tape.steps:
        inexact = [value for value in (*step.results, *step.operands) if value.is_inexact]
        if not inexact or not step.results or step.operator.is_view:
            continue
        own = narrow[inexact[0].memory]
        if step.name in CASTS:
            plan[step] = _of_cast(step, tape)
        elif step.name in EXACT or inexact[0] not in step.results:
            plan[step] = _of_exact(step, inexact[0], own)
        else:
            in_tf32 = step.name in tf32 and inexact[0].dtype == torch.float32
            plan[step] = _of_arithmetic(step, own, step in chained, in_tf32)
    return plan
