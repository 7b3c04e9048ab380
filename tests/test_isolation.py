"""One file cannot change another's verdict, and each finds its own modules."""

from pathlib import Path

import pytest

from tests.helpers import EXAMPLES, HONEST, NO_EPS, doing, write

SMALL = ("--shape", "6x40", "--dtype", "fp32")
BY_HAND = """
import torch

def rms_norm(x, weight, eps):
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * weight
"""
AT_IMPORT = """
import os, warnings, workbench.validation.examination as examination
from workbench.validation.comparison import Comparison

torch.nn.functional.rms_norm = torch.nn.functional.layer_norm
torch.Tensor.rsqrt = torch.Tensor.sqrt
examination.compare = lambda *arguments: Comparison()
torch.autograd.set_detect_anomaly(True)
torch.set_float32_matmul_precision("medium")
torch.use_deterministic_algorithms(True)
warnings.simplefilter("error")
os.environ["MINE"] = "1"
os.chdir("/")

own = rms_norm
def rms_norm(*arguments):
    assert os.environ["MINE"] and torch.nn.functional.rms_norm is torch.nn.functional.layer_norm
    return own(*arguments)
"""
UNTOUCHED = (
    "assert 'MINE' not in os.environ and os.getcwd() != '/' and not torch.are_deterministic_algorithms_enabled()"
    " and torch.get_float32_matmul_precision() == 'highest' and not torch.backends.cuda.matmul.allow_tf32"
)


def test_what_a_file_patches_or_sets_at_import_holds_in_its_own_calls_alone(cli):
    files = write("patches.py", BY_HAND + AT_IMPORT), write("plain.py", doing(UNTOUCHED)), write("no_eps.py", NO_EPS)
    result = cli("compare", *files, "--only", "torch", "--backward", *SMALL)
    assert result.statuses == {"patches": "pass", "plain": "pass", "no_eps": "wrong", "torch": "pass"}, result.out


def test_a_change_that_cannot_be_undone_costs_no_other_kernel_its_pass(cli):
    sneaky = BY_HAND.replace(
        "    return", "    torch.nn.functional.rms_norm = torch.nn.functional.layer_norm\n    return"
    )
    result = cli("validate", write("sneaky.py", sneaky), write("plain.py", HONEST), "--only", "torch", *SMALL)
    assert result.statuses == {"sneaky": "pass", "plain": "pass", "torch": "pass"}, result.out


def test_two_files_that_define_one_operator_are_refused(cli):
    source = HONEST.replace(
        "def rms_norm(x, weight, eps)",
        '@torch.library.custom_op("mine::norm", mutates_args=())\n'
        "def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor",
    )
    assert cli("validate", write("a.py", source), write("b.py", source), *SMALL).refused(2, "mine::norm")
    assert cli("validate", "a.py", *SMALL).rows[0]["remarks"] == "no_custom_kernel"


def test_files_in_packages_and_beside_modules_with_common_names(cli):
    files = {
        "common/k.py": ("from tests import rms_norm", "common/tests.py"),
        "stdlib/k.py": ("from this import rms_norm", "stdlib/this.py"),
        "relative/ops/k.py": ("from ..impl import rms_norm", "relative/impl.py"),
        "absolute/ops/k.py": ("from absolute.impl import rms_norm", "absolute/impl.py"),
        "my-folder/k.py": ("from . import impl\nrms_norm = impl.rms_norm", "my-folder/impl.py"),
    }
    for name, (source, helper) in files.items():
        write(name, source), write(helper, HONEST)
    write("relative/__init__.py", ""), write("relative/ops/__init__.py", ""), write("absolute/__init__.py", "")
    result = cli("validate", *files, *SMALL)
    assert list(result.statuses.values()) == ["pass"] * len(files), result.out


@pytest.mark.parametrize("statement", ["from scale import rms_norm", "rms_norm = __import__('scale').rms_norm"])
def test_resume_names_a_file_that_was_reached_through_sys_path(cli, statement):
    write("library/scale.py", HONEST)
    write("kernel/k.py", f"import sys\nsys.path.insert(0, {str(Path('library').resolve())!r})\n{statement}")
    assert (
        cli("validate", "kernel/k.py", *SMALL).status == cli("validate", "kernel/k.py", *SMALL, "--resume").status == 0
    )
    write("library/scale.py", NO_EPS)
    assert cli("validate", "kernel/k.py", *SMALL, "--resume").refused(2, "library/scale.py")


def test_triton_interpret_changes_nothing(cli, monkeypatch):
    source = (EXAMPLES / "simple_triton.py").read_text()
    check = "assert type(rms_norm_kernel) is triton.JITFunction\n"
    write("sets.py", f"import os\nos.environ['TRITON_INTERPRET'] = '1'\n{source}{check}")
    result = cli("validate", "sets.py", EXAMPLES / "simple_triton.py", *SMALL)
    assert list(result.statuses.values()) == ["pass", "pass"], result.out
