"""Programs that were written against version 0.1.0, and the models that they stored."""

import subprocess
import sys
from importlib import import_module

import pytest
import torch

import workbench
from tests.helpers import DEVICE, ROOT, SAMPLES, assert_right
from workbench.building.sources import cuda_sources, triton_sources
from workbench.ops import BUILT_IN_OPS


def test_every_released_name_is_where_it_was():
    lines = map(str.split, (SAMPLES / "names-0.1.0.txt").read_text().splitlines())
    assert [
        f"{module}.{name}" for module, *names in lines for name in names if not hasattr(import_module(module), name)
    ] == []


@pytest.mark.usefixtures("side_stream")
def test_a_program_that_validates_a_function():
    from workbench.kernels.kernel import Kernel
    from workbench.ops import get_op
    from workbench.validation.trials import fixture_trials
    from workbench.validation.validator import validate

    op = get_op("forward")
    trials = fixture_trials(op, 33, "fp32", 1e-6, 0, 0.0, DEVICE, False)
    functions = (lambda x, w, eps: workbench.rms_norm(x, w, eps), lambda x, w, eps: x * w)
    assert [validate(Kernel({"rms_norm": each}), op, trials).status for each in functions] == ["pass", "wrong"]


def test_a_pickled_model_loads():
    stored = torch.load(SAMPLES / "pickled-0.1.0.pt", weights_only=False)
    for norm in stored["norms"]:
        assert_right(norm(stored["x"]), stored["x"], norm.weight, 1e-5)


def test_an_exported_program_loads_after_a_plain_import():
    loaded = f"torch.export.load({str(SAMPLES / 'exported-0.1.0.pt2')!r}).module()"
    program = f"import workbench, torch; print(*{loaded}(torch.ones(2, 8))[0].tolist())"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert list(map(float, printed.split())) == pytest.approx([1.0] * 8, rel=1e-4)


@pytest.mark.parametrize("sources", [cuda_sources, triton_sources])
def test_each_ops_checksum_covers_its_own_folder_and_no_others(sources):
    for library in BUILT_IN_OPS.values():
        assert {path.parent.name for path in sources(library)} == {"common", library}
