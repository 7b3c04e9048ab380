"""Cross-entropy in PyTorch's operators, a few rows at a time, so that the logits are never all in fp32.

It is what `auto` runs off the GPU. The formulas are those of cuda/cross_entropy/.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

_BLOCK_ELEMENTS = 1 << 19


def _blocks(logits: Tensor) -> Iterator[Tensor]:
    """Matrices of whole rows, in order, whatever the strides."""
    if logits.dim() == 1 or logits.numel() <= _BLOCK_ELEMENTS:
        yield logits.reshape(-1, logits.shape[-1])
        return
    count = _BLOCK_ELEMENTS // logits[0].numel()
    for part in logits.split(count) if count else logits.unbind():
        yield from _blocks(part)


def _log_probabilities(logits: Tensor, temperature: float) -> Iterator[tuple[slice, Tensor]]:
    start = 0
    for block in _blocks(logits):
        x = block.float()
        gaps = x - x.amax(-1, keepdim=True)
        yield slice(start, start + len(block)), gaps.div_(temperature).log_softmax(-1)
        start += len(block)


def _entropy_terms(log_p: Tensor) -> Tensor:
    return -log_p.exp() * log_p.clamp(min=torch.finfo(torch.float32).min)


def _classes(logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each row whether it is ignored and its column, as matrices of one column, and every class's weight."""
    is_ignored = (target == ignore_index).view(-1, 1)
    weights = logits.new_ones(logits.shape[-1], dtype=torch.float32) if weight is None else weight
    return is_ignored, target.view(-1, 1).masked_fill(is_ignored, 0), weights


def forward(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float, temperature: float,
    entropy: bool,
) -> list[Tensor]:  # fmt: skip
    """The statistics are left zero, as backward works everything out again."""
    is_ignored, columns, weights = _classes(logits, target, weight, ignore_index)
    losses, entropies = weights.new_empty(columns.shape), weights.new_empty(columns.shape)
    for rows, log_p in _log_probabilities(logits, temperature):
        losses[rows] = -weights[columns[rows]] * log_p.gather(1, columns[rows])
        if smoothing:
            losses[rows] = (1 - smoothing) * losses[rows] - smoothing * (weights * log_p).mean(-1, keepdim=True)
        if entropy:
            entropies[rows] = _entropy_terms(log_p).sum(-1, keepdim=True)
    outputs = [losses.masked_fill_(is_ignored, 0).view(target.shape), weights.new_zeros((len(columns), 3))]
    return [*outputs, entropies.view(target.shape)] if entropy else outputs


def backward(
    logits: Tensor, target: Tensor, weight: Tensor | None, statistics: Tensor, dloss: Tensor, dentropy: Tensor | None,
    ignore_index: int, smoothing: float, temperature: float,
) -> list[Tensor]:  # fmt: skip
    is_ignored, columns, weights = _classes(logits, target, weight, ignore_index)
    dlogits, dloss = logits.new_empty(logits.shape), dloss.view(-1, 1)
    of_target = dloss * (1 - smoothing) * weights[columns]
    for rows, log_p in _log_probabilities(logits, temperature):
        p = log_p.exp()
        dx = (p * of_target[rows]).scatter_add_(1, columns[rows], -of_target[rows])
        if smoothing:
            dx += dloss[rows] * smoothing * (weights.mean() * p - weights / len(weights))
        if dentropy is not None:
            terms = _entropy_terms(log_p)
            dx += dentropy.view(-1, 1)[rows] * (terms - p * terms.sum(-1, keepdim=True))
        dlogits.view(-1, len(weights))[rows] = dx.div_(temperature).masked_fill_(is_ignored[rows], 0)
    return [dlogits]
