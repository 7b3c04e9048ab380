"""Kernels that are right by a convention of their own: each failure names the option that then lets it pass."""

import re
import shlex

import pytest

from tests.helpers import EXAMPLES, HONEST, ON_GPU, doing, write

SMALL = ("--shape", "6x40", "--dtype", "fp32")

IN_PLACE = HONEST + "norm = rms_norm\ndef rms_norm(x, weight, eps):\n    return x.copy_(norm(x.clone(), weight, eps))\n"
AS_A_SERVER_ADDS = HONEST + (
    "def add_rms_norm(x, residual, weight, eps):\n    x.copy_(rms_norm(residual.add_(x), weight, eps))\n"
)
UNROUNDED = HONEST + (
    "def add_rms_norm(x, residual, weight, eps):\n"
    "    return rms_norm(x.float() + residual, weight.float(), eps).to(x.dtype), x + residual\n"
)
CONVENTIONS = {
    "in place": (IN_PLACE, SMALL, "--mutates x"),
    "no dw": (HONEST.replace(":], weight", ":], weight.detach()"), (*SMALL, "--backward"), "--frozen weight"),
    "gemma": (HONEST.replace(":], weight", ":], weight + 1"), SMALL, "--rounding gemma"),
    "unrounded": (UNROUNDED, ("--op", "add", "--shape", "6x769", "--dtype", "bf16"), "--allow-unrounded-sum"),
    "even widths": (
        doing("x = x if x.shape[1] % 2 == 0 else torch.empty_like(x)"),
        (*SMALL, "--shape", "6x33"),
        "--serves 'width % 2 == 0'",
    ),
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_a_failure_names_the_option_that_declares_the_convention(cli, name):
    source, arguments, option = CONVENTIONS[name]
    refused = cli("validate", write("k.py", source), *arguments)
    assert refused.status == 1 and option in refused.out
    declared = cli("compare", "k.py", "--only", "torch", *arguments, *shlex.split(option), out="declared")
    assert declared.status == 0 and declared.rows[0]["status"] == "pass", declared.out
    assert bool(declared.rows[0]["time_us"]) == ON_GPU


def test_a_file_declares_for_itself_and_a_declaration_excuses_nothing_else(cli):
    write("server.py", AS_A_SERVER_ADDS + 'MUTATES = ["x", "residual"]\nSERVES = "width > 8"')
    write("half_declared.py", AS_A_SERVER_ADDS + 'MUTATES = "x"')
    write("no_eps.py", AS_A_SERVER_ADDS.replace("), weight, eps))", "), weight, 0.0))") + 'MUTATES = ["x", "residual"]')
    write("typo.py", AS_A_SERVER_ADDS + 'MUTATES = ["input"]')
    result = cli("validate", "server.py", "half_declared.py", "no_eps.py", "typo.py", "--op", "add", *SMALL)
    assert list(result.statuses.values()) == ["pass", "wrong", "wrong", "build_failed"], result.out
    assert "--mutates residual" in result.out and "x, residual, weight" in result.out


def test_the_gradients_that_are_given_are_judged(cli):
    source = HONEST.replace(
        "rms_norm(x, x.shape[-1:], weight", "rms_norm(2 * x - x.detach(), x.shape[-1:], weight.detach()"
    )
    result = cli("validate", write("k.py", source), "--backward", "--frozen", "weight", *SMALL)
    assert result.statuses == {"k": "wrong"} and "dx[" in result.out


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--serves 'width %'", "not a condition"),
        ("--serves 'n > 3'", "may use rows"),
        ("--mutates input", "x, weight, eps"),
        ("-D 1A=2", "not a macro"),
        ("-D UNUSED=1,2", "none of the files"),
        ("-I nowhere", "no such folder"),
    ],
)
def test_a_mistaken_option_is_bad_usage(cli, option, words):
    assert cli("validate", write("k.py", HONEST), *SMALL, *shlex.split(option)).refused(2, words)


def test_the_adapter_that_is_printed_works(cli):
    write(
        "theirs.py",
        HONEST + "def fused(out, input, gamma, epsilon, block=8):\n    out.copy_(rms_norm(input, gamma, epsilon))",
    )
    write("swapped.py", HONEST.replace("def rms_norm(x, weight, eps)", "def rms_norm(x, eps, weight)"))
    result = cli("validate", "theirs.py:fused", "swapped.py", *SMALL)
    assert set(result.statuses.values()) == {"build_failed"}
    adapters = re.findall(r"(?m)^    (from .*)\n    (.*)\n    (.*)$", result.out)
    files = [write(f"adapter{index}.py", "\n".join(lines)) for index, lines in enumerate(adapters)]
    assert list(cli("validate", *files, *SMALL, out="adapted").statuses.values()) == ["pass", "pass"]


def test_every_distinct_reason_for_declining_is_shown(cli):
    refusals = "if x.shape[1] < 20: raise NotImplementedError(f'{x.shape[1]} is narrow')\n"
    refusals += "    x.shape[1] < 50 or torch.nn.Module()(x)"
    shapes = [word for width in (8, 9, 40, 64) for word in ("--shape", f"6x{width}")]
    result = cli("validate", write("k.py", doing(refusals)), *shapes, "--dtype", "fp32")
    assert result.out.count("is narrow") == 1 and 'missing the required "forward"' in result.out


def test_a_sweep_builds_a_file_once_for_each_value_of_its_macro(cli):
    source = (EXAMPLES / "simple.cu").read_text().replace("rsqrtf(", "ROOT(")
    write("headers/root.h", "#define RIGHT rsqrtf\n")
    write("k.cu", f"#include <root.h>\n{source}")
    flags = "-Iheaders", "-D", "ROOT=RIGHT, sqrtf", "--nvcc-flag", "--use_fast_math"
    result = cli("validate", "k.cu", write("plain.py", HONEST), *flags, *SMALL)
    assert result.statuses == {"k:ROOT=RIGHT": "pass", "k:ROOT=sqrtf": "wrong", "plain": "pass"}, result.out
    assert "-Iheaders --nvcc-flag=--use_fast_math -DROOT=sqrtf" in result.out
