"""PyTorch's own cross-entropy, on logits cast to fp32 as transformers casts them: the baseline."""

import torch
import torch.nn.functional as F
from torch import Tensor

from workbench.kernels.precision import widened


def cross_entropy(
    logits: Tensor, target: Tensor, weight: Tensor | None = None, ignore_index: int = -100, smoothing: float = 0.0
) -> Tensor:
    """One loss for each row."""
    rows = widened(logits).reshape(-1, logits.shape[-1])
    weight = None if weight is None else weight.detach().to(rows.dtype)
    losses = F.cross_entropy(
        rows, target.reshape(-1), weight, ignore_index=ignore_index, reduction="none", label_smoothing=smoothing
    )
    return losses.view(target.shape)


def token_log_probs(logits: Tensor, tokens: Tensor, temperature: float, entropy: bool) -> list[Tensor]:
    log_p = (widened(logits) / temperature).log_softmax(-1)
    chosen = log_p.gather(-1, tokens[..., None]).squeeze(-1)
    if not entropy:
        return [chosen]
    return [chosen, -(log_p.exp() * log_p.masked_fill(log_p == -torch.inf, 0.0)).sum(-1)]
