"""Reads the GPU's clock and the reasons for which it is held down. Nothing here sets anything."""

import functools
from typing import Any

import pynvml
import torch

_REASONS = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "temperature", 0x40: "temperature", 0x80: "power brake"}


@functools.cache
def _handle() -> Any:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties().uuid}")


def read_clock() -> tuple[int, set[str]]:
    """The multiprocessors' clock in MHz, and why it is throttled. 0 where the driver will not say."""
    try:
        reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(_handle())
        megahertz = pynvml.nvmlDeviceGetClockInfo(_handle(), pynvml.NVML_CLOCK_SM)
    except pynvml.NVMLError:
        return 0, set()
    return megahertz, {name for bit, name in _REASONS.items() if reasons & bit}


def driver_version() -> str:
    try:
        _handle()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:
        return "unknown"
