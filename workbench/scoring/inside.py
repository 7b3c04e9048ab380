"""What a problem's process and a solution's have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch

from workbench.building.cache import BUILD_WATCHERS
from workbench.scoring.messages import Topic
from workbench.torch_internals import around_each_compilation
from workbench.workers.bench import ON_GPU
from workbench.workers.serve import inquire
from workbench.workers.turns import Use


@contextmanager
def _off_the_gpu() -> Iterator[None]:
    inquire(Topic.USE, Use.NONE)
    try:
        yield
    finally:
        inquire(Topic.USE, Use.SHARED)


def start() -> None:
    """Does what would otherwise count towards a time limit, or keep others from the GPU."""
    import_module("workbench.workers.warm")
    torch.serialization.set_crc32_options(False)  # it is slower than the copy
    if ON_GPU:
        BUILD_WATCHERS.append(lambda _: _off_the_gpu())
        around_each_compilation(_off_the_gpu)


def load(path: str, is_trusted: bool = False) -> Any:
    return torch.load(path, mmap=True, weights_only=not is_trusted)
