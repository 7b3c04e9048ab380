"""How far each kernel moves the model's log-probabilities, and whether it was really the one called."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from workbench.kernels.launchers import Backend
from workbench.models.capture import watching_norms
from workbench.models.loading import is_masked, log_probabilities
from workbench.models.norms import norm_op
from workbench.models.variants import patch_norms, public_variants
from workbench.nn import layer_norm, operators, shortcuts
from workbench.overrides import overridden
from workbench.timing.samples import Series


@contextmanager
def counting_launches(op: str = "rms_norm") -> Iterator[Counter[str]]:
    """Counts at the last step before each kernel, below every choice that the library makes."""
    launches: Counter[str] = Counter()
    module: Any = operators if op == "rms_norm" else layer_norm
    find = module.backend

    def counted(*which: Any) -> Backend:
        *_, kernel, _on_gpu = which
        backend: Backend = find(*which)

        def forward(*arguments: Any) -> list[Tensor]:
            launches[kernel] += 1
            return backend.forward(*arguments)

        return replace(backend, forward=forward)

    shortcuts.forget()  # each holds the launcher that was found at the time
    try:
        with overridden(module, "backend", counted):
            yield launches
    finally:
        shortcuts.forget()


@torch.no_grad()
def agreement(model: Any, sequences: Sequence[Tensor], kernels: Sequence[str]) -> Series:
    """For each sequence: the largest change over the whole vocabulary, and over the tokens that are predicted."""
    series: Series = {}

    def note(variant: str, **values: float) -> None:
        own = series.setdefault(variant, {})
        own |= {name: (*own.get(name, ()), float(value)) for name, value in values.items()}

    def measure(variant: str, ids: Tensor, stock: Tensor) -> None:
        change = (log_probabilities(model, ids) - stock).abs().nan_to_num(torch.inf, torch.inf)
        predicted = ids if is_masked(model.config) else ids.roll(-1)
        note(variant, any_token=change.max().item(), next_token=change.gather(1, predicted[:, None]).max().item())

    variants = public_variants(model)
    norm_calls: list[str] = []
    for ids in sequences:
        norm_calls.clear()
        with watching_norms(model, lambda name, _: norm_calls.append(name)):
            stock = log_probabilities(model, ids)
        for name, variant in variants.items():
            with variant():
                measure(name, ids, stock)
        for kernel in kernels:
            with patch_norms(model, kernel), counting_launches(norm_op(model)) as launches:
                measure(kernel, ids, stock)
            note(
                kernel, norm_calls=len(norm_calls), launches=launches.total() if kernel == "auto" else launches[kernel]
            )
    return series
