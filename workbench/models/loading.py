"""Has the Hugging Face libraries build a model and tokenize its prompts. A repository's code never runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from workbench.errors import EnvironmentFailure, UsageError
from workbench.models.request import Request
from workbench.nn.patching import family_of
from workbench.ops.tensors import DTYPES

MAX_PROMPT_TOKENS = 4096


@dataclass(frozen=True)
class Prompt:
    text: str  # as the tokenizer got it: after the chat template, if there is one
    ids: Tensor


def known_norms(model: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if family_of(module)}


def eps_and_rounding(norm: nn.Module) -> tuple[float, str]:
    """Of one of `known_norms`."""
    family = family_of(norm)
    assert family is not None
    return getattr(norm, family.eps_attribute), family.rounding


def _auto_class(config: Any) -> Any:
    return transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM


def read_config(folder: Path, request: Request) -> Any:
    """The model's configuration, cut to --layers. Refuses a model with nothing to patch, before any download."""
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except OSError as error:
        raise EnvironmentFailure(f"{folder / 'config.json'} cannot be read: {error}") from None
    except ValueError:
        raise UsageError(
            f"transformers does not know {request.model}, and a repository's own code is never run"
        ) from None
    text = config.get_text_config() if hasattr(config, "text_config") else config
    for name in ("num_hidden_layers", "num_decoder_layers") if request.layers else ():
        if hasattr(text, name):
            setattr(text, name, min(request.layers or 0, getattr(text, name)))
    if getattr(text, "layer_types", None):
        text.layer_types = text.layer_types[: text.num_hidden_layers]
    try:
        with torch.device("meta"):
            outline = _auto_class(config).from_config(config, trust_remote_code=False)
    except ValueError:
        raise UsageError(f"{request.model} is a {config.model_type} model, which does not generate text") from None
    if not known_norms(outline):
        kinds = sorted({type(module).__name__ for module in outline.modules() if "Norm" in type(module).__name__})
        raise UsageError(
            f"{request.model} has no RMSNorm that patch knows; its norms are: {', '.join(kinds) or 'none'}"
        )
    return config


def load_model(folder: Path, config: Any, request: Request, device: torch.device) -> Any:
    options = {"dtype": DTYPES[request.dtype], "trust_remote_code": False}
    if request.random_weights:
        torch.manual_seed(request.seed)
        with device:
            model = _auto_class(config).from_config(config, **options)
        for norm in known_norms(model).values():  # a factor of exactly 1 would hide how a kernel applies it
            norm.weight.data += 0.1 * torch.randn_like(norm.weight)
        return model.eval()
    model, loading = _auto_class(config).from_pretrained(
        folder, config=config, use_safetensors=True, output_loading_info=True, **options
    )
    if missing := sorted(loading["missing_keys"]):  # transformers would fill them with random values
        raise EnvironmentFailure(f"the weight files in {folder} lack {len(missing)} tensors, such as {missing[0]}")
    return model.to(device).eval()


def load_tokenizer(folder: Path, request: Request) -> Any:
    """None if there is none, which only --random-weights allows."""
    if not any(any(folder.glob(pattern)) for pattern in ("tokenizer.json", "vocab.json", "*.model")):
        if request.random_weights:
            return None
        raise EnvironmentFailure(f"{folder / 'tokenizer.json'} is missing")
    try:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        raise EnvironmentFailure(f"the tokenizer.json or vocabulary in {folder} cannot be read: {error}") from None


def tokenize(text: str, tokenizer: Any, model: Any) -> Prompt:
    if tokenizer is None:
        ids = [byte % model.get_input_embeddings().num_embeddings for byte in text.encode()]
    elif tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        ids = tokenizer.encode(text, add_special_tokens=False)  # the template has put them in
    else:
        ids = tokenizer.encode(text)
    if not 0 < len(ids) <= MAX_PROMPT_TOKENS:
        raise UsageError(f"a prompt has {len(ids)} tokens, but needs from 1 to {MAX_PROMPT_TOKENS}")
    return Prompt(text, torch.tensor(ids, device=model.device))


def log_probabilities(model: Any, ids: Tensor) -> Tensor:
    """Of every possible next token, at each position of one sequence."""
    decoder = {"decoder_input_ids": ids[None]} if model.config.is_encoder_decoder else {}
    logits: Tensor = model(input_ids=ids[None], use_cache=False, **decoder).logits
    return logits[0].float().log_softmax(-1)
