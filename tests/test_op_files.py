"""An op of the user's own, from the command line."""

import shutil
from pathlib import Path

import pytest
import torch

from tests.helpers import EXAMPLES, ON_GPU, ROOT, needs_nvcc, write
from tests.kernels.idioms import IDIOMS
from workbench.kernels import reference
from workbench.ops import find_op, variations
from workbench.ops.shape import Shape

OP = """import torch
SHAPES = [(12, 40)]
DTYPES = ["fp32"]
def make_inputs(shape, dtype, device):
    return [torch.randn(shape, dtype=dtype, device=device) for _ in range(2)]
def reference(a, b):
    return a.tanh() * b
"""
RIGHT, WRONG = "def op(a, b):\n    return b * a.tanh()\n", "def kernel(a, b):\n    return b * a.clamp(-1, 1)\n"
PROBLEM = """import torch
class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(features, 16), torch.nn.LayerNorm(16)
    def forward(self, x):
        return self.norm(self.linear(x).relu())
batch, features = 24, 32
def get_inputs():
    return [torch.rand(batch, features)]
def get_init_inputs():
    return [features]
"""


def validate(cli, op, *kernels, options=()):
    files = [write(f"k{index}.py", f"import torch\n{source}") for index, source in enumerate(kernels)]
    return cli("validate", "--op", write("op.py", op), *files, *options)


@pytest.mark.parametrize(
    ("name", "shape"), [("swiglu", "9x264"), ("rope", "9x2x16"), ("quantize_fp8", "3x264"), ("matmul", "70x66x40")]
)
def test_the_examples(cli, name, shape):
    folder = EXAMPLES / name
    result = cli(
        "compare", "--op", folder / f"{name}.py", *sorted(folder.glob("in_*.*")), "--shape", shape, "--dtype", "bf16"
    )
    assert result.statuses == dict.fromkeys(["in_cuda", "in_triton", "torch"], "pass"), result.out
    assert {(row["op"], row["shape"], row["remarks"]) for row in result.rows} == {(name, shape, "")}
    assert "derived from the reference" in result.report and "FP64 ran" in result.report
    assert all(bool(row["limit"]) == (ON_GPU and name == "matmul") for row in result.rows)


ROW_MAX = OP.replace("(12, 40)", "(64, 1000)").replace("a.tanh() * b", "torch.max(a, -1)").replace("a, b", "a")
ROW_MAX = ROW_MAX.replace("range(2)", "range(1)")
IN_TRITON = """import triton, triton.language as tl
@triton.jit
def top(a, values, indices, width, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    value, index = tl.max(tl.load(a + row * width + at, at < width, -float("inf")), 0, return_indices=True)
    tl.store(values + row, value)
    tl.store(indices + row, index)
def op(a):
    values, indices = a.new_empty(len(a)), a.new_empty(len(a), dtype=torch.int64)
    top[(len(a),)](a, values, indices, a.shape[1], triton.next_power_of_2(a.shape[1]))
    return values, indices
"""


def test_a_maximum_passes_unless_zeros_fill_its_tile(cli):
    with_zeros = IN_TRITON.replace('-float("inf")', "0.0")
    result = validate(cli, ROW_MAX, IN_TRITON, with_zeros, options=["--serves", "width % 8 == 0"])
    assert result.statuses == {"k0": "pass", "k1": "wrong"}, result.out
    assert "negative 5x1000" in result.out and "padding of zeros" in result.out


def test_triton_that_the_interpreter_alone_would_refuse_passes(cli):
    op = ROW_MAX.replace("(64, 1000)", "(16, 16)").replace("fp32", "bf16").replace("torch.max(a, -1)", "a * 2")
    variants = "from tests.kernels.idioms import IDIOMS, double\n"
    variants += "KERNELS = {str(i): lambda x, name=name: double(x, name) for i, name in enumerate(IDIOMS)}"
    source = f"import sys\nsys.path.append({str(ROOT)!r})\n{variants}"
    result = validate(cli, op, source, options=["--serves", "shape == (16, 16)"])
    assert list(result.statuses.values()) == ["pass"] * len(IDIOMS), result.out


def test_a_number_is_the_same_to_the_reference_as_to_a_kernel(cli):
    op = OP.replace("range(2)]", "range(1)] + [0.999]").replace("a.tanh() * b", "a * (1 - b)")
    in_fp32 = "def op(a, b):\n    return a * (1 - torch.tensor(b, device=a.device))"
    assert validate(cli, op, in_fp32).statuses == {"k0": "pass"}


def test_probabilities_get_zeros(cli):
    op = OP.replace("device=device) for", "device=device).softmax(-1) for").replace("a.tanh() * b", "a.xlogy(a) + b")
    honest = "def op(a, b):\n    return torch.where(a > 0, a * a.log(), 0) + b"
    result = validate(cli, op, honest, "def op(a, b):\n    return a * a.log() + b")
    assert result.statuses == {"k0": "pass", "k1": "wrong"} and "zeros_in_a" in result.out


def test_attention_is_emulated_on_several_tiles_of_its_own_head_size(tmp_path):
    source = OP.replace("(12, 40)", "(2, 8, 1024, 64)").replace("a.tanh() * b", "(a @ b.mT).softmax(-1) @ b")
    op = find_op("op.py", path=write(tmp_path / "op.py", source))
    shapes = {each.inputs.shape for each in op.fixtures(Shape(op.shapes[0]), torch.float32, torch.device("cpu"), 0)}
    assert (1, 1, 256, 64) in shapes


@pytest.mark.skipif(ON_GPU, reason="there all fixtures have the full length")
def test_a_fault_that_shows_only_at_full_length_is_put_down_to_the_shape(cli):
    op = ROW_MAX.replace("(64, 1000)", "(512, 2048)").replace("torch.max(a, -1)", "a.sum(1)")
    said = cli("validate", "--op", write("op.py", op), write("k.py", "def op(x):\n    return x[:, :2040].sum(1)")).out
    assert "fails the values check" in said and "likely cause: the shape" in said and "--serves" not in said


def test_a_users_fixture_also_has_the_listed_shape(tmp_path):
    op = find_op("op.py", path=write(tmp_path / "op.py", ROW_MAX + "FIXTURES = {'mine': make_inputs}"))
    assert "mine 64x1000" in [
        each.name for each in op.fixtures(Shape((64, 1000)), torch.float32, torch.device("cpu"), 0)
    ]


def test_a_kernel_for_whole_tiles_is_told_of_the_option_and_then_passes(cli):
    op = OP.replace("(12, 40)", "(256, 256)")
    leaves_the_rest = "def op(a, b):\n    return b * a.tanh() * (len(a) % 32 == 0)\n"
    assert "for such shapes alone, say which with --serves" in validate(cli, op, leaves_the_rest).out
    declared = validate(cli, op, leaves_the_rest, options=["--serves", "min(shape) % 128 == 0", "--overwrite"])
    assert declared.statuses == {"k0": "pass"}, declared.out


def test_a_run_of_an_ops_file_can_be_drawn_compared_and_resumed(cli):
    write("op.py", OP), write("k.py", RIGHT)
    arguments = "--op", "op.py", "k.py", "--backward", "--peers", "--sanitize"
    first = cli("validate" if ON_GPU else "compare", *arguments[:5] if ON_GPU else arguments)
    assert first.status == 0 and first.rows[0]["op"] == "op backward" and "torch_compile" in first.statuses
    shutil.copytree("run", "old")
    assert cli("report", "old").status == cli("diff", "old", "run").status == 0
    write("op.py", OP + "# changed")
    assert cli("validate", "--op", "op.py", "k.py", "--backward", "--resume").refused(2, "the op's file")
    write("k.py", "def op(a, b):\n    return b * (a + (a.tanh() - a).detach())\n")
    assert "da[" in cli("validate", *arguments[:4], "--overwrite").out
    assert cli("diff", "old", "run").status == 1


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("import torch", "import no_such_module", "op.py:1: ModuleNotFoundError"),
        ("def reference(a, b):", "def reference(a, b)", "op.py:6: SyntaxError"),
        ("def reference", "def forward", "does not define reference"),
        ("a.tanh() * b", "a.tanh() * c", "op.py:7: NameError"),
        ("range(2)", "range(3)", "op.py:6: TypeError"),
        ("[(12, 40)]", "[(12, 0)]", "op.py:2: SHAPES must"),
        ("a.tanh() * b", "a.sum().item()", "op.py:6: the reference returned float"),
        ("a.tanh() * b", "torch.nn.functional.dropout(a) * b", "op.py:6: the reference draws random numbers"),
        ("a.tanh() * b", "a.mul_(b)", "writes into its input a"),
        ("a.tanh() * b", "__import__('os').abort()", "op.py, was running"),
    ],
)
def test_a_fault_in_the_ops_file_is_bad_usage_and_no_kernels(cli, old, new, words):
    result = validate(cli, OP.replace(old, new), RIGHT)
    assert result.status == 2 and words in result.err and not Path("run/results.csv").exists()


@pytest.mark.parametrize(
    ("new", "option", "words"),
    [
        ("a.tanh() * b", "--shape=3x4x5", "op.py:2: op takes 2 numbers"),
        ("__import__('time').sleep(99)", "--timeout=3", "no answer after 3 s"),
        ("a.tanh() * b + (a.new_ones(1 << 28) * 2).mean()", "--max-memory=200MB", "but --max-memory is"),
        ("[bytearray(b'x') * 2**30, __import__('time').sleep(99)]", "--max-memory=200MB", "take more memory than"),
    ],
)
def test_the_limits_cover_the_reference(cli, new, option, words):
    result = validate(cli, OP.replace("a.tanh() * b", new), RIGHT, options=[option])
    assert result.status == 2 and words in result.err


def test_a_large_shape_is_cut_down_for_emulation(cli):
    result = validate(cli, OP, RIGHT, WRONG, options=["--shape", "2048x2048"])
    assert result.statuses == {"k0": "pass", "k1": "wrong"} and "--op op.py" in result.out
    assert ("cut_down" in result.rows[0]["remarks"]) != ON_GPU


def test_a_tolerance_and_a_fixture_of_the_users_own(cli):
    own = 'TOLERANCE = {"rtol": 0.01}\nFIXTURES = {"sevens": lambda s, t, d: [torch.full(s, 7.0)] * 2}\n'
    fails_on_sevens = "def op(a, b):\n    return b * a.tanh() * (a != 7)\n"
    result = validate(cli, OP + own, RIGHT.replace("b *", "1.005 * b *"), fails_on_sevens)
    assert result.statuses == {"k0": "pass", "k1": "wrong"} and "given in the op's file" in result.out
    assert "sevens" in result.out


def test_numbers_none_and_indices(cli):
    op = OP.replace(
        "[torch.randn(shape, dtype=dtype, device=device) for _ in range(2)]", "[torch.randn(shape).round(), None, 1]"
    )
    op = op.replace("(a, b)", "(a, mask, dim)").replace("a.tanh() * b", "a.amax(dim), a.argmax(dim)")
    last_of_a_tie = "def op(a, mask, dim):\n    return a.amax(dim), a.shape[dim] - 1 - a.flip(dim).argmax(dim)"
    result = validate(cli, op, last_of_a_tie, last_of_a_tie.replace("a.shape[dim] - 1 - ", ""))
    assert result.statuses == {"k0": "pass", "k1": "wrong"}, result.out


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("a.tanh() + (b - b)", "its output ignores b"),
        ("torch.from_numpy(a.cpu().numpy() * b.cpu().numpy()).to(a.device)", "twice PyTorch's own largest error"),
    ],
)
def test_what_a_verdict_rests_on_is_said(cli, reference, words):
    result = validate(cli, OP.replace("a.tanh() * b", reference), f"def op(a, b):\n    return {reference}")
    assert result.statuses == {"k0": "pass"} and words in result.out


def test_tf32_needs_its_option(cli):
    op = OP.replace("a.tanh() * b", "a @ b.T")
    kernel = "def op(a, b):\n    return (a.view(torch.int32) + 4096 & -8192).view(a.dtype) @ b.T"
    assert "--allow-tf32" in validate(cli, op, kernel).out
    result = validate(cli, op, kernel, options=["--allow-tf32", "--overwrite"])
    assert result.status == 0 and "reduced_precision" in result.rows[0]["remarks"]


def test_a_bias_is_found_in_any_op(cli):
    truncates = (
        "def op(a, b):\n    return ((a.float().tanh() * b).view(torch.int32) & -65536).view(torch.float32).to(a.dtype)"
    )
    result = validate(cli, OP, RIGHT, truncates, options=["--dtype", "bf16", "--shape", "64x128"])
    assert result.statuses == {"k0": "pass", "k1": "wrong"} and "leans towards zero" in result.out


def test_kernelbenchs_form(cli):
    new = PROBLEM.replace("class Model", "class ModelNew")
    renamed, fixed = (
        new.replace("self.linear", "self.first"),
        new.replace("self.linear(x)", "self.linear(x.view(24, 32))"),
    )
    no_affine = new.replace(
        "self.norm(self.linear(x).relu())", "torch.nn.functional.layer_norm(self.linear(x).relu(), [16])"
    )
    positive_only = new.replace("self.linear(x)", "self.linear(x.abs())")
    result = validate(cli, PROBLEM, renamed, fixed, no_affine, positive_only)
    assert [(row["dtype"], row["status"], "fixed_shape" in row["remarks"]) for row in result.rows] == [
        ("fp32", "pass", False),
        ("fp32", "pass", True),
        ("fp32", "wrong", False),
        ("fp32", "wrong", False),
    ], result.out


@pytest.mark.parametrize("compiled", [False, True])
def test_a_model_is_timed_with_its_own_weights_as_a_model_new_is(monkeypatch, tmp_path, compiled):
    monkeypatch.setattr(
        reference, "compile_for_each_shape", lambda function, **_: torch.compile(function, backend="eager")
    )
    op = find_op("op.py", path=write(tmp_path / "op.py", PROBLEM))
    inputs = op.draw(op.shapes[0], torch.float32, torch.device("cpu"), 0)
    x, *weights = inputs.values.values()
    baseline = reference.load(op, compiled)
    function = baseline.function_for(op, inputs)
    assert torch.equal(function(x, *(weight * torch.nan for weight in weights)), op.reference_for(inputs)(x, *weights))
    assert baseline.function_for(op, inputs) is function, "or it would be compiled again"


@needs_nvcc
def test_explain(cli):
    folder = EXAMPLES / "swiglu"
    result = cli("explain", "--op", folder / "swiglu.py", *sorted(folder.glob("in_*.*")), "--out", "explained")
    assert result.status == 0 and result.out.count("swiglu_kernel") >= 2, result.err


@pytest.mark.parametrize(("rows", "is_large"), [(64, False), (16384, True)])
def test_a_large_output_of_small_inputs_gets_few_fixtures(monkeypatch, tmp_path, rows, is_large):
    """The FP64 answers to a dozen would fill any card."""
    problem = PROBLEM.replace("self.norm(self.linear(x).relu())", "x @ x.T").replace("24, 32", f"{rows}, 32")
    op = find_op("op.py", path=write(tmp_path / "op.py", problem))
    monkeypatch.setattr(variations, "of_values", lambda *_, few: [few])
    assert list(op.fixtures(Shape(op.shapes[0]), torch.float32, torch.device("meta"), 0)) == [is_large]
