"""Tells an extension's refusal of an input from its report of a fault, though both are a RuntimeError in Python."""

import re

from workbench.building.syntax import closing, masked

# cuda/files/workbench/refusals.h defines ours.
_AS_A_REFUSAL = {
    "TORCH_CHECK": "WORKBENCH_CHECK",
    "TORCH_CHECK_TYPE": "WORKBENCH_CHECK",
    "TORCH_CHECK_VALUE": "WORKBENCH_CHECK",
    "AT_ASSERT": "WORKBENCH_ASSERT",
    "AT_ASSERTM": "WORKBENCH_ASSERT",
    "AT_ERROR": "WORKBENCH_ERROR",
    "throw std::invalid_argument": "throw WORKBENCH_EXCEPTION",
    "throw std::runtime_error": "throw WORKBENCH_EXCEPTION",
}
_CHECK = re.compile(rf"(?<!#define )\b({'|'.join(_AS_A_REFUSAL)})\s*\(")
_ABOUT_A_FAULT = re.compile(
    r"""(?ix) success | Get\w*Error | LastError | cuda\W?error | \b(err|error|status|rc|ret)\s*[=!,)]
      | \b(launch|kernel|cuda|cublas|cudnn|alloc)[^"]*fail | \bis_?(nan|inf|finite) | allclose"""
)


def _condition_above(code: str, place: int) -> slice:
    """From the `if` or the `case` that leads to a statement, or from the start of its block."""
    starts = [
        match.start() for match in re.compile(r"\b(if|case|default)\b|\}").finditer(code, max(0, place - 400), place)
    ]
    return slice(starts[-1] if starts else place, place)


def with_refusals(text: str) -> str:
    """Makes each check raise NotImplementedError, unless it is about a call's status or a result's values."""
    code = masked(text)
    for check in reversed([*_CHECK.finditer(code)]):
        said = text[check.end() : closing(code, check.end() - 1) + 1]
        if check[1].startswith("throw") and re.search(r"\bcatch\b", code):
            continue  # its type may matter
        if check[1].startswith(("throw", "AT_ERROR")) or re.match(r"\s*(false|0)\b", said):
            said += text[_condition_above(code, check.start())]
        if not _ABOUT_A_FAULT.search(said):
            text = text[: check.start()] + _AS_A_REFUSAL[check[1]] + text[check.end(1) :]
    return text
