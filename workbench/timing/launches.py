"""Which device kernels a call launches, as PyTorch's profiler sees them."""

import warnings

import torch
from torch.profiler import ProfilerActivity, profile

from workbench.ops.op import Call


def device_events(call: Call) -> list[tuple[str, float]]:
    """The name and the microseconds of everything that the call ran on the GPU."""
    torch.cuda.synchronize()
    with warnings.catch_warnings(action="ignore"), profile(activities=[ProfilerActivity.CUDA]) as profiler:
        call()
        torch.cuda.synchronize()
    events = profiler.profiler.kineto_results.events()  # type: ignore[union-attr]
    return [(e.name(), e.duration_ns() / 1e3) for e in events if e.device_type() == torch.autograd.DeviceType.CUDA]


def device_kernels(call: Call) -> tuple[str, ...]:
    """Their names in order, each once, without their argument lists."""
    names = (name.replace("(anonymous namespace)::", "").removeprefix("void ") for name, _ in device_events(call))
    return tuple(dict.fromkeys(name.partition("(")[0][:160] for name in names))
