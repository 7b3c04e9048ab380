"""Samples completions, a token at a time, with a step that a CUDA graph can hold."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, StaticLayer

from workbench.models.loading import Prompt

GROUP = 4  # completions of one prompt, if the batch has room for that many


def prompt_batch(prompts: Sequence[Prompt], batch: int) -> tuple[Tensor, Tensor]:
    """The prompt of each completion, and its index. All are cut to the shortest, so that there is no padding."""
    used = prompts[: max(1, batch // GROUP)]
    length = min(len(prompt.ids) for prompt in used)
    groups = torch.arange(batch, device=used[0].ids.device) % len(used)
    return torch.stack([prompt.ids[-length:] for prompt in used])[groups], groups


def captured(work: Callable[[], object]) -> Callable[[], None]:
    work()  # whatever compiles, or allocates for good, must do so outside the graph
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


class Rollout:
    """All that changes from step to step is in tensors at fixed addresses. Attention is over the whole cache."""

    def __init__(self, model: Any, prompts: Tensor, tokens: int) -> None:
        self.model, self.start = model, prompts.shape[1]
        self.ids = torch.nn.functional.pad(prompts, (0, tokens))
        self._places = torch.arange(self.start + tokens, device=prompts.device)
        self._position = self._places.new_zeros(1)
        count = model.config.get_text_config().num_hidden_layers
        self._layers = [StaticLayer(len(self._places)) for _ in range(count)]
        # Newer versions of transformers rename the argument.
        keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        self._cache = {keyword: Cache(layers=list(self._layers))}
        self._logits(self._places[: self.start])
        self.rewind()

    @torch.no_grad()
    def _logits(self, positions: Tensor) -> Tensor:
        mask = torch.where(self._places <= positions[:, None], 0.0, -torch.inf).to(self.model.dtype)
        logits: Tensor = self.model(
            input_ids=self.ids[:, positions],
            attention_mask=mask.expand(len(self.ids), 1, -1, -1),
            position_ids=positions[None],
            use_cache=True,
            logits_to_keep=1,
            **self._cache,
        ).logits
        return logits[:, -1].float()

    def rewind(self) -> None:
        """Back to the prompt's last token."""
        for counter in (self._position, *(layer.cumulative_length for layer in self._layers)):
            counter.fill_(self.start - 1)

    def step(self) -> None:
        logits = self._logits(self._position)
        # The Gumbel trick samples from the softmax with no check on the host, which a graph could not hold.
        sampled = (logits - torch.empty_like(logits).exponential_().log()).argmax(-1, keepdim=True)
        self.ids.index_copy_(1, self._position.add_(1), sampled)

    def graph_step(self) -> Callable[[], None]:
        self.rewind()
        return captured(self.step)

    def run(self, step: Callable[[], None], tokens: int) -> None:
        self.rewind()
        for _ in range(tokens):
            step()
