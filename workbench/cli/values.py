"""Option values as people type them."""

import math
import re
import unicodedata
from argparse import ArgumentTypeError
from collections.abc import Callable, Collection, Mapping

from workbench.kernels.registry import MAX_WIDTH
from workbench.ops.shapes import Shape

_DTYPES = {
    **dict.fromkeys(["fp32", "f32", "float32", "float", "single"], "fp32"),
    **dict.fromkeys(["bf16", "bfloat16"], "bf16"),
    **dict.fromkeys(["fp16", "f16", "float16", "half"], "fp16"),
}


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()


def shape(text: str) -> Shape:
    """The last number is the width, and the others multiply to the rows."""
    body = _tidy(text).removeprefix("torch.size").strip("()[] ")
    parts = re.split(r"\s*[x×*,]\s*|\s+", body)  # noqa: RUF001
    if len(parts) < 2 or not all(re.fullmatch(r"[0-9]{1,18}(_[0-9]{3})*", part) for part in parts):
        raise ArgumentTypeError(f"{text!r} is not a shape; write rows and width, as in 4096x4096 or 8x512x4096")
    if "," in body and (re.search(r"[x×*]", body) or re.search(r",0[0-9]", body)):  # noqa: RUF001
        raise ArgumentTypeError(f"in {text!r} a comma may separate thousands or sizes; write it as in 4096x4096")
    *leading, width = map(int, parts)
    if not math.prod(leading) or not 0 < width <= MAX_WIDTH:
        raise ArgumentTypeError(f"{text!r} needs at least one row, and a width from 1 to {MAX_WIDTH}")
    return Shape(math.prod(leading), width)


def _listed(text: str, known: Mapping[str, str], noun: str) -> list[str]:
    words = [word.removeprefix("torch.").replace("-", "_") for word in re.split(r"[,;\s]+", _tidy(text)) if word]
    for word in words or [""]:
        if word not in known:
            raise ArgumentTypeError(f"unknown {noun} {word!r}; choose from {', '.join(dict.fromkeys(known.values()))}")
    return [known[word] for word in words]


def _only(words: list[str], text: str, noun: str) -> str:
    if len(words) > 1:
        raise ArgumentTypeError(f"give one {noun}, not {text!r}")
    return words[0]


def dtypes(text: str) -> list[str]:
    return _listed(text, _DTYPES, "dtype")


def dtype(text: str) -> str:
    return _only(dtypes(text), text, "dtype")


def names(known: Collection[str], noun: str) -> Callable[[str], list[str]]:
    return lambda text: _listed(_tidy(text).replace("torch.compile", "torch_compile"), {n: n for n in known}, noun)


def one_of(known: Collection[str], noun: str) -> Callable[[str], str]:
    return lambda text: _only(names(known, noun)(text), text, noun)


def number(low: float, high: float, kind: type = float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value: float = kind(_tidy(text))
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number from {low:g} to {high:g}")
        return value

    return parse


def eps(text: str) -> float:
    value = number(0, 1e30)(text)
    if 0 < value < 2**-126:
        raise ArgumentTypeError(f"{text} is too small for fp32, in which kernels get it; give 0, or 1.2e-38 or more")
    return value


def seconds(text: str) -> float:
    return number(0.1, 1e6)(_tidy(text).removesuffix("s"))


def size(text: str) -> int:
    """Bytes. GB is 10^9; GiB and G are 2^30."""
    match = re.fullmatch(r"([0-9]*\.?[0-9]+)\s*(?:([kmgt])(ib?|b)?|b?)", _tidy(text))
    if not match or not float(match[1]):
        raise ArgumentTypeError(f"{text!r} is not a size; write it as in 8GiB or 500MB")
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1000 if match[3] == "b" else 1024) ** power)


def percentage(text: str) -> float:
    """As a fraction. 3 and 3% are both 0.03."""
    value = number(0, 1000)(_tidy(text).removesuffix("%"))
    if 0 < value < 1 and "%" not in text:
        raise ArgumentTypeError(f"{text} could mean {value:g}% or {value * 100:g}%; write it with a % sign")
    return value / 100


def architecture(text: str) -> str:
    """sm_90, 90 and 9.0 are all "90"."""
    match = re.fullmatch(r"(?:sm_?)?([89]|1[0-9])\.?([0-9])", _tidy(text))
    if not match:
        raise ArgumentTypeError(f"{text!r} is not an architecture from sm_80 on; write it as in sm_90")
    return match[1] + match[2]
