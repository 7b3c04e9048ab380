"""Wrong Triton kernels."""

from functools import partial

import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x, weight, y, width, eps, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0) * width + columns, columns < width
    values = tl.load(x + offsets, inside, 1.0 if FAULT == "padding_counted" else 0.0).to(tl.float32)
    mean = tl.sum(values * values) / (BLOCK if FAULT == "divides_by_the_block" else width)
    rstd = 1 / (tl.sqrt(mean) + eps) if FAULT == "eps_outside_the_root" else tl.rsqrt(mean + eps)
    if FAULT == "scale_rounded_to_16_bits":
        rstd = rstd.to(tl.float16).to(tl.float32)
    result = values * rstd * tl.load(weight + columns, inside).to(tl.float32)
    if FAULT == "store_mask_off_by_one":
        inside = columns <= width
    tl.store(y + offsets, result, inside)


def launch(x, weight, eps, fault):
    y = torch.empty_like(x)
    kernel[(len(x),)](x, weight, y, x.shape[1], eps, triton.next_power_of_2(x.shape[1]), fault)
    return y


FAULTS = "eps_outside_the_root divides_by_the_block padding_counted scale_rounded_to_16_bits store_mask_off_by_one"
KERNELS = {fault: partial(launch, fault=fault) for fault in ["none", *FAULTS.split()]}
