"""A GRPO-style step: log-probabilities of sampled completions, weighted by advantage, then backward."""

from typing import Any

import torch
from torch import Tensor


def advantages(completions: Tensor, groups: Tensor) -> Tensor:
    """Each reward against the others of its group. The reward, the share of even ids, only stands in for one."""
    rewards = (completions % 2 == 0).float().mean(-1)
    result = torch.empty_like(rewards)
    for group in groups.unique():
        own = rewards[groups == group]
        result[groups == group] = (own - own.mean()) / (own.std(correction=0) + 1e-6)
    return result


def training_step(model: Any, ids: Tensor, tokens: int, advantage: Tensor) -> None:
    """Leaves the gradients in the model. No optimizer runs, so each step sees the same weights."""
    model.zero_grad()
    logits = model(input_ids=ids[:, :-1], use_cache=False, logits_to_keep=tokens).logits
    surprise = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1).float(), ids[:, -tokens:].flatten(), reduction="none"
    )
    (surprise.view(-1, tokens).mean(-1) * advantage).mean().backward()
