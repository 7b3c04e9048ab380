"""What the `model` command's worker process can be asked to do. It keeps the model between calls."""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from workbench.building.sources import sha256
from workbench.models import files, loading
from workbench.models.agreement import agreement
from workbench.models.capture import capture, shapes_at
from workbench.models.request import Description, Request
from workbench.models.rollout import Rollout, prompt_batch
from workbench.models.studies import time_rollout, time_training
from workbench.models.variants import timed_variants
from workbench.nn.patching import family_of, patch
from workbench.ops.rms_norm.captured import save_inputs
from workbench.runs.records import EAGER_ROLLOUT, GRAPH_ROLLOUT, TRAINING_STEP, UNTIMED, Study

ON_GPU = torch.cuda.is_available()
CARD = torch.cuda.get_device_name() if ON_GPU else None
_EMULATED_TOKENS = 4  # of one prompt: each token is a row for every norm to emulate


@dataclass(frozen=True)
class _Loaded:
    model: Any
    prompts: list[loading.Prompt]
    facts: dict[str, str]
    weights: dict[str, str]


@functools.cache
def _load(request: Request) -> _Loaded:
    config = loading.read_config(files.locate(request.model, with_weights=False), request)
    folder = files.locate(request.model, with_weights=not request.random_weights)
    weights = {} if request.random_weights else files.weight_checksums(folder)
    tokenizer = loading.load_tokenizer(folder, request)
    model = loading.load_model(folder, config, request, torch.device("cuda" if ON_GPU else "cpu"))
    prompts = [loading.tokenize(text, tokenizer, model) for text in request.prompts]
    with patch(model, only=family_of) as patched:
        facts = {
            "model": request.model,
            "revision": files.revision(folder),
            "weights": "random" if request.random_weights else "loaded",
            "parameters": f"{model.num_parameters():,}",
            "norms": str(patched),
            "tokenizer": type(tokenizer).__name__ if tokenizer else "none: a byte is a token",
            "SHA-256 of the token ids": hashlib.sha256(repr([p.ids.tolist() for p in prompts]).encode()).hexdigest(),
            "batch": str(request.batch),
            "tokens": str(request.tokens),
            "transformers": transformers.__version__,
        }
    if not ON_GPU or config.is_encoder_decoder:
        facts[UNTIMED] = "the model is not decoder-only" if ON_GPU else "there is no GPU"
    return _Loaded(model, prompts, facts, {"config.json": sha256(folder / "config.json"), **weights})


def describe(request: Request) -> Description:
    loaded = _load(request)
    shapes = shapes_at(loaded.model, [request.batch * request.tokens, request.batch])
    return Description(loaded.facts, loaded.weights, shapes, ON_GPU)


def record_inputs(request: Request, path: Path) -> None:
    loaded = _load(request)
    save_inputs(path, capture(loaded.model, loaded.prompts))


def prompts(request: Request) -> Study:
    sent = [{"text": prompt.text, "ids": prompt.ids.tolist()} for prompt in _load(request).prompts]
    return Study("prompts", CARD, {}, {str(number): json.dumps(each) for number, each in enumerate(sent, 1)})


def agree(request: Request, kernels: Sequence[str]) -> Study:
    loaded = _load(request)
    sequences = [prompt.ids for prompt in loaded.prompts] if ON_GPU else [loaded.prompts[0].ids[-_EMULATED_TOKENS:]]
    series = agreement(loaded.model, sequences, ["auto", *kernels] if ON_GPU else kernels)
    return Study("agreement", CARD, series, {"tokens": str(sum(map(len, sequences)))})


def _rollout(request: Request) -> tuple[Rollout, torch.Tensor]:
    loaded = _load(request)
    torch.manual_seed(request.seed)
    batch, groups = prompt_batch(loaded.prompts, request.batch)
    return Rollout(loaded.model, batch, request.tokens), groups


def roll_out(request: Request, graph: bool) -> Study:
    rollout, _ = _rollout(request)
    series = time_rollout(rollout, timed_variants(rollout.model), request.tokens, graph)
    return Study(GRAPH_ROLLOUT if graph else EAGER_ROLLOUT, CARD, series)


def train(request: Request, graph: bool) -> Study:
    """On completions that the stock model samples."""
    rollout, groups = _rollout(request)
    rollout.run(rollout.graph_step() if graph else rollout.step, request.tokens)
    model, ids = rollout.model, rollout.ids
    del rollout  # its cache is no part of the step's memory
    return Study(TRAINING_STEP, CARD, time_training(model, timed_variants(model), ids, request.tokens, groups))
