"""All that a launch plan may know of the card, and the published limits of common ones. Compare cuda/common/device.h.

Imports torch only when it is asked about a tensor's GPU.
"""

import functools
import os
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from workbench.overrides import environment

if TYPE_CHECKING:
    from torch import Tensor

PORTABLE_CLUSTER, MAX_CLUSTER = 8, 16
LIMITING_VARIABLES = ("WORKBENCH_LIMITS", "WORKBENCH_NO_CLUSTERS")  # the second is for the CUDA kernels alone
_LEAST_SHARED_KIB = 48


@dataclass(frozen=True)
class Device:
    architecture: str  # "90" for sm_90
    multiprocessors: int
    shared_bytes: int  # the most that one block can have
    max_cluster: int = 1  # in blocks
    bandwidth: int = 25  # of the memory, in GB/s for each multiprocessor


# The first of each architecture stands for it. Only the H100 and the B200 promise more than the portable cluster.
CARDS = {
    "T4": Device("75", 40, 64 << 10, 1, 8),
    "A100": Device("80", 108, 163 << 10, 1, 18),
    "A100 MIG 1g": Device("80", 14, 163 << 10, 1, 18),
    "RTX 3090": Device("86", 82, 99 << 10, 1, 11),
    "L4": Device("89", 58, 99 << 10, 1, 5),
    "RTX 4090": Device("89", 128, 99 << 10, 1, 7),
    "H100": Device("90", 132, 227 << 10, MAX_CLUSTER, 25),
    "H20": Device("90", 78, 227 << 10, PORTABLE_CLUSTER, 51),
    "H100 MIG 1g": Device("90", 16, 227 << 10, PORTABLE_CLUSTER, 26),
    "B200": Device("100", 148, 227 << 10, MAX_CLUSTER, 54),
    "RTX 5090": Device("120", 170, 99 << 10, PORTABLE_CLUSTER, 10),
}
# It has few multiprocessors, so that small inputs already make a program loop.
_EMULATED = replace(CARDS["H100"], multiprocessors=4)


def card_for(architecture: str) -> str:
    """The name of a card of this architecture, or else of the one before it."""
    earlier = [name for name, card in CARDS.items() if int(card.architecture) <= int(architecture)]
    return max(earlier, key=lambda name: int(CARDS[name].architecture))


def usable_cluster(blocks: int) -> int:
    """Rounds down to a size that the plans are made for."""
    return next((size for size in (MAX_CLUSTER, PORTABLE_CLUSTER) if blocks >= size), 1)


def limited_to(device: Device) -> AbstractContextManager[None]:
    """Within the block, our kernels of both languages plan for this device's limits."""
    return environment(WORKBENCH_LIMITS=f"{device.multiprocessors},{device.shared_bytes >> 10},{device.max_cluster}")


def _with_limits(device: Device, limits: str) -> Device:
    match = re.fullmatch(r"([0-9]{1,4}),([0-9]{1,4}),([0-9]{1,4})", limits)
    multiprocessors, shared_kib, cluster = map(int, match.groups()) if match else (0, 0, 0)
    if multiprocessors < 1 or shared_kib < _LEAST_SHARED_KIB or cluster < 1:
        raise ValueError(
            f"WORKBENCH_LIMITS must be the multiprocessors, the KiB of shared memory ({_LEAST_SHARED_KIB} or more) "
            "and the blocks of a cluster, as in 58,99,1"
        )
    shared_bytes, cluster = min(device.shared_bytes, shared_kib << 10), min(device.max_cluster, usable_cluster(cluster))
    return replace(device, multiprocessors=multiprocessors, shared_bytes=shared_bytes, max_cluster=cluster)


def _gpu(index: int) -> Device:
    """Only compiled code can ask for the largest cluster. A plan in Python needs no more than whether there is one."""
    import torch

    gpu = torch.cuda.get_device_properties(index)
    cluster = MAX_CLUSTER if gpu.major >= 9 else 1
    shared_bytes = gpu.shared_memory_per_block_optin  # type: ignore[attr-defined]
    bandwidth = int(2e-6 * gpu.memory_clock_rate * gpu.memory_bus_width / 8) // gpu.multi_processor_count
    return Device(f"{gpu.major}{gpu.minor}", gpu.multi_processor_count, shared_bytes, cluster, bandwidth)


@functools.cache
def _describe(index: int, limits: str | None) -> Device:
    device = _EMULATED if index < 0 else _gpu(index)
    return _with_limits(device, limits) if limits else device


def describe_device(index: int) -> Device:
    """That GPU, or for -1 the emulated one, under the environment's limits. `max_cluster` is an upper bound."""
    return _describe(index, os.environ.get("WORKBENCH_LIMITS"))


def device_of(x: "Tensor") -> Device:
    return describe_device(x.get_device())
