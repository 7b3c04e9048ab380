"""How far shaken runs stray from the exact one, element by element."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.ops.derived.noise import plan_noise
from workbench.ops.derived.replay import Shaker, replay
from workbench.ops.derived.tape import Tape, Value

SIGMAS = 8
# The runs are shaken this many times too hard. A smooth result strays in proportion, which is divided out again.
# A step, as at a ReLU's gradient or in quantisation, is then also crossed from as far as rounding ever reaches.
_AMPLITUDE = 4
FIRST_RUNS, MOST_RUNS = 8, 64


@dataclass(frozen=True)
class Exact:
    """A tape's FP64 results on one set of inputs."""

    tape: Tape
    inputs: Sequence[Tensor]
    values: dict[Value, Tensor]
    device: torch.device


class Spread:
    """Its bounds only grow with more runs. So whatever passes early would pass after all of them."""

    def __init__(self, exact: Exact, tf32: Collection[str] = ()) -> None:
        self._exact, self._plan, self.runs = exact, plan_noise(exact.tape, tf32), 0
        zeros = {value: torch.zeros(value.shape, dtype=torch.float64, device=exact.device) for value in exact.values}
        self.bounds, self._squares = zeros, {value: each.clone() for value, each in zeros.items()}

    def _add_run(self) -> None:
        pair, is_mirror = divmod(self.runs, 2)
        generator = torch.Generator(self._exact.device).manual_seed(pair)
        shaker = Shaker(self._plan, generator, -_AMPLITUDE if is_mirror else _AMPLITUDE)
        exact = self._exact.values
        shaken = replay(self._exact.tape, self._exact.inputs, list(exact), self._exact.device, shaker)
        for value, result in zip(exact, shaken, strict=True):
            distance = (result - exact[value] if value.is_inexact else result.double() - exact[value].double()).abs()
            distance.nan_to_num_(torch.inf, torch.inf)  # rounding can take it out of the op's domain
            torch.maximum(self.bounds[value], distance, out=self.bounds[value])
            self._squares[value].addcmul_(distance, distance)
        self.runs += 1

    def grow(self, seconds: float = float("inf")) -> bool:
        """Doubles the runs. False if there are enough, or if that takes longer than `seconds`."""
        if self.runs >= MOST_RUNS:
            return False
        deadline = time.monotonic() + seconds
        for _ in range(self.runs or FIRST_RUNS):
            self._add_run()
            if self._exact.device.type == "cuda":
                torch.cuda.synchronize()
            if time.monotonic() > deadline:
                return False
        for value, squares in self._squares.items():
            sigma = (squares / self.runs).sqrt_().div_(_AMPLITUDE)
            torch.maximum(self.bounds[value], sigma.mul_(SIGMAS), out=self.bounds[value])
        return True
