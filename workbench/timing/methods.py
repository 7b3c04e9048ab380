"""The two ways to run a kernel between a pair of CUDA events: a graph's replay, or eager calls."""

import random
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from workbench.ops.description import Call
from workbench.ops.tensors import as_tuple, footprint, spoil
from workbench.timing.arena import MAX_SHIFT, Arena

Outputs = list[tuple[Any, ...]]  # of each slot


class Uncapturable(Exception):
    """A capture failed. That can leave PyTorch's CUDA state broken, so the process must not be used again."""

    @property
    def left_a_stream_running(self) -> bool:
        return "unjoined" in str(self).lower()  # cudaErrorStreamCaptureUnjoined


@dataclass(frozen=True)
class Runner:
    run: Callable[[], object]
    calls: int  # in one run
    outputs: Callable[[], Outputs]  # runs in the same way on the real inputs, and returns what that wrote
    address: int = 0  # of its first output


def _walk(calls: Sequence[Call], laps: int) -> Outputs:
    """Keeps a lap's outputs alive to its end, so that they form a ring as the inputs do."""
    for _ in range(laps - 1):
        [call() for call in calls]
    return [as_tuple(call()) for call in calls]


def _alias(tensor: Tensor | None) -> Tensor | None:
    """The tensor's memory, without keeping it from the allocator."""
    if tensor is None or not tensor.numel():
        return tensor
    size = footprint(tensor) * tensor.element_size()
    interface = {"shape": (size,), "typestr": "|u1", "data": (tensor.data_ptr(), False), "version": 2}
    raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=tensor.device)
    return raw.view(tensor.dtype).as_strided(tensor.shape, tensor.stride())


class GraphMethod:
    """Replays leave out the host. All graphs allocate from one pool, and so write to the same addresses."""

    def __init__(self, arena: Arena, laps: int, output_bytes: int) -> None:
        self._arena, self._laps, self._pool = arena, laps, torch.cuda.graph_pool_handle()
        self._spacers: list[Tensor] = []
        # One slab, freed at once, from which the allocator then cuts every output in turn.
        size = len(arena.slots) * (output_bytes + (2 << 20)) + 4 * MAX_SHIFT
        self._anchor = self._capture(lambda: self._allocate(size).numel())[0]

    @staticmethod
    def _allocate(size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    def _capture(self, work: Callable[[], Any]) -> tuple[torch.cuda.CUDAGraph, Any]:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._pool)
        try:
            result = work()
            with warnings.catch_warnings(action="ignore"):  # an empty graph is caught by its outputs
                graph.capture_end()
        except Exception as error:
            with suppress(Exception):
                graph.capture_end()
            raise Uncapturable(str(error)) from error
        return graph, result

    def start_block(self, generator: random.Random) -> None:
        """Moves the outputs, by holding the front of the pool. Small tensors have a pool of their own."""
        self._spacers.clear()
        sizes = [512 * generator.randrange(1, 2048), (2 << 20) + 512 * generator.randrange(MAX_SHIFT // 512)]
        self._spacers = self._capture(lambda: [self._allocate(size) for size in sizes])[1]
        self._arena.scramble()  # so that a result worked out during capture is of no use in the replay

    def prepare(self, calls: Sequence[Call], checked: bool, laps: int = 0) -> Runner:
        laps = laps or self._laps
        graph, outputs = self._capture(lambda: _walk(calls, laps))
        aliases = [tuple(map(_alias, slot)) for slot in (outputs[0], outputs[-1])] if checked else []

        def replay_into_poison() -> Outputs:
            written = {each.data_ptr(): each for slot in aliases for each in slot if each is not None}
            for alias in written.values():
                if not self._arena.holds(alias):
                    spoil(alias)
            graph.replay()
            return aliases

        address = next((output.data_ptr() for output in outputs[0] if output is not None), 0)
        return Runner(graph.replay, len(calls) * laps, replay_into_poison, address)

    def enqueue(self, runner: Runner, start: torch.cuda.Event, end: torch.cuda.Event) -> None:
        start.record()
        runner.run()
        end.record()


class EagerMethod:
    """For a case in which some kernel cannot be captured. Where the host is slower than the GPU, it shows."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena

    def start_block(self, generator: random.Random) -> None:
        torch.cuda.empty_cache()  # so that the outputs move

    def prepare(self, calls: Sequence[Call], checked: bool, laps: int = 1) -> Runner:
        def outputs() -> Outputs:
            self._arena.fill()
            return _walk(calls, 1)[-2:]

        return Runner(lambda: _walk(calls, 1), len(calls), outputs)

    def enqueue(self, runner: Runner, start: torch.cuda.Event, end: torch.cuda.Event) -> None:
        self._arena.scramble()  # Python runs at every call here, and could look an answer up
        torch.cuda.synchronize()
        start.record()
        runner.run()
        torch.cuda.synchronize()  # work on any stream counts
        end.record()
