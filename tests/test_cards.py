"""Cards other than the one at hand: their launches fit their limits, and the paths that they take are right.

This is a sample. benchmarks/every_card.py compiles every kernel for every card.
"""

import re
from itertools import product

import pytest
import torch
from triton.runtime.jit import JITFunction

from tests import row_ops
from tests.helpers import ON_GPU, assert_right, needs_nvcc, randn
from workbench import add_rms_norm, rms_norm
from workbench.building.offline import recording
from workbench.building.probe import ask_max_cluster, build_probe
from workbench.building.sources import CUDA, with_dependencies
from workbench.devices import CARDS, Device, card_for, describe_device, limited_to
from workbench.emulating.cuda import listening
from workbench.explaining.machine_code import ptx_of, read_resources
from workbench.kernels import launchers
from workbench.kernels.rms_norm import backends
from workbench.ops import BUILT_IN_OPS, find_op
from workbench.triton_kernels.common.plan import Columns
from workbench.triton_kernels.layer_norm import backward as layer_norm_backward
from workbench.triton_kernels.rms_norm import backward as rms_norm_backward

BF16, FP32 = torch.bfloat16, torch.float32
WIDTHS = [size * 2**power + odd for power in range(2, 20) for size in (2, 3) for odd in (0, 1)]
STATIC_BYTES = 2048  # that a plan must leave for a kernel's own shared arrays
every_card = pytest.mark.parametrize("name", CARDS)


def call_cuda(library, kernel, x):
    """Forward and backward in the emulator. Every tensor that a launch only reads is x, or a piece of it."""
    row, floats = x[0], torch.empty(0)
    if library == "rms_norm":
        backend = backends.backend(kernel, False)
        for residual in (None, x):
            backend.forward(x, residual, row, 1e-6, 0.0, False)
        backend.backward(x, x, None, row, 1e-6, 0.0, True)
        return
    backend = launchers.backend(library, kernel, False)
    if library == "softmax":
        backend.forward(x, False)
        backend.backward(x, x, False)
    elif library == "layer_norm":
        backend.forward(x, row, row, 1e-6, False)
        backend.backward(x, x, row, floats, True)
    else:
        target, options = torch.empty(len(x), dtype=torch.int64), (-100, 0.0, 1.0)
        backend.forward(x, target, None, *options, False)
        backend.backward(x, target, None, floats, floats, None, *options)


def cuda_launches(library, card, widths=WIDTHS):
    launches = []
    with limited_to(card), listening(launches.append, card.max_cluster):
        for dtype, width, kernel in product((BF16, FP32), widths, ("cuda_fused", "cuda_two_stage")):
            for rows in (3, 2**23 // width):
                call_cuda(library, kernel, torch.empty(rows, width, dtype=dtype))
    return launches


@pytest.mark.parametrize("library", dict.fromkeys(BUILT_IN_OPS.values()))
def test_cuda_launches_fit_every_card(library):
    """The emulator holds each to the limits that all cards share, and refuses a cluster that the card lacks."""
    for name, card in CARDS.items():
        launches = cuda_launches(library, card)
        assert max(launch.dynamic_shared_bytes for launch in launches) + STATIC_BYTES <= card.shared_bytes, name
        assert all(launch.grid[0] % launch.cluster == 0 for launch in launches), name
        largest = min(card.max_cluster, 8) if library == "cross_entropy" else card.max_cluster
        assert max(launch.cluster for launch in launches) == largest, name


@pytest.mark.parametrize("blocks", [2, 4, 7, 9, 15])
def test_a_cluster_of_an_odd_size_is_rounded_down_to_one_that_has_plans(blocks):
    launches = cuda_launches("rms_norm", Device("90", 8, 227 << 10, blocks), [32768, 65536, 131072])
    assert max(launch.cluster for launch in launches) == (8 if blocks > 8 else 1)


@pytest.mark.parametrize("name", ["H100", "H20", "B200"])
def test_blocks_that_wait_for_each_other_get_a_multiprocessor_each(name):
    card, launches = CARDS[name], []
    with limited_to(card), listening(launches.append, card.max_cluster):
        for rows, width in product((1, 2, 3, 7, 8, 100), (524_296, 700_000, 1 << 20)):
            x = torch.empty(rows, width, dtype=BF16)
            backends.backend("cuda_fused", False).forward(x, None, x[0], 1e-6, 0.0, False)
            blocks, teams, _ = launches[-1].grid
            assert launches[-1].cluster == 1 and teams <= rows and blocks * teams <= card.multiprocessors
            assert blocks <= launches[-1].threads and blocks * launches[-1].threads * 16 >= width


@pytest.mark.parametrize("dtype", [BF16, FP32], ids=str)
def test_the_sanitizers_shapes_reach_both_ways_of_sharing_a_row(dtype):
    launches = []
    with limited_to(CARDS["H100"]), listening(launches.append, 16):
        for shape in find_op("forward").standard_sanitizer_shapes(dtype):
            x = torch.empty(shape, dtype=dtype)
            backends.backend("cuda_fused", False).forward(x, None, x[0], 1e-6, 0.0, False)
    assert any(launch.cluster > 1 for launch in launches)
    assert any(launch.cluster == 1 and launch.grid[0] > 16 and launch.dynamic_shared_bytes for launch in launches)


@pytest.mark.parametrize("kernel", ["cuda_fused", "triton_fused"])
@pytest.mark.parametrize("limits", ["T4", "58,99", "0,99,1", "58,8,1", "58,99,1,1"])
def test_limits_that_make_no_sense_are_refused(monkeypatch, kernel, limits):
    monkeypatch.setenv("WORKBENCH_LIMITS", limits)
    with pytest.raises(ValueError, match=r"WORKBENCH_LIMITS must be .* as in 58,99,1"):
        rms_norm(randn(2, 8).requires_grad_(), kernel=kernel).sum().backward()


def test_limits_never_add_shared_memory_or_clusters(monkeypatch):
    monkeypatch.setenv("WORKBENCH_LIMITS", "200,999,64")
    assert describe_device(-1) == Device("90", 200, 227 << 10, 16)


def test_an_architecture_that_has_no_card_takes_the_one_before():
    assert list(map(card_for, ["75", "80", "87", "90", "103", "121"])) == [
        *("T4", "A100", "RTX 3090", "H100", "B200", "RTX 5090")
    ]


def triton_backward(library, x, adds=False):
    if library == "rms_norm":
        rms_norm_backward.rmsnorm_backward(x, x, x if adds else None, x[0], 1e-6, 0.0, False, False)
    else:
        layer_norm_backward.layer_norm_backward(x, x, x[0], x.new_empty(len(x), 2, dtype=FP32), False, False)


@every_card
def test_the_stages_of_tritons_backward_fit_every_card(name, monkeypatch):
    given = []
    monkeypatch.setattr(JITFunction, "run", lambda _, *args, **named: given.append(named))
    with limited_to(CARDS[name]):
        for dtype, width in product((BF16, FP32), WIDTHS[:60]):
            x = torch.empty(4096, width, dtype=dtype, device="meta")
            for library, tensors in (("rms_norm", 2), ("rms_norm", 3), ("layer_norm", 2)):
                triton_backward(library, x, tensors == 3)
                stage_bytes = tensors * given[-1]["ROWS"] * given[-1]["BLOCK"] * dtype.itemsize
                assert 0 <= (given[-1]["STAGES"] - 1) * stage_bytes < CARDS[name].shared_bytes


@pytest.mark.parametrize(
    ("name", "library", "width", "adds"),
    [("A100", "rms_norm", 8192, True), ("L4", "rms_norm", 8192, False), ("RTX 5090", "layer_norm", 8, False)],
)
def test_triton_takes_no_more_shared_memory_than_the_plan_allowed_for(name, library, width, adds):
    card = CARDS[name]
    with limited_to(card), recording(card.architecture) as launches:
        triton_backward(library, torch.empty(4096, width, device="meta"), adds)
    assert 48 << 10 < launches[-1].kernel.metadata.shared <= card.shared_bytes


def test_an_h100_keeps_its_stages_unless_the_edges_of_a_tiny_row_fill_its_memory():
    cut = set()
    for columns, two_stage in product(map(Columns, *zip(*product([5, *WIDTHS], (4, 8)), strict=True)), (False, True)):
        wanted = layer_norm_backward.plan_backward(columns)[1]
        assert layer_norm_backward.fit_backward(columns, two_stage, CARDS["H100"])[1] == wanted
        for adds in (False, True):
            stages = rms_norm_backward.fit_backward(columns, adds, two_stage, CARDS["H100"])[1]
            if stages < rms_norm_backward.plan_backward(columns)[1]:
                cut.add((columns, adds))
    assert cut == {(Columns(5, 4), True), (Columns(9, 4), True)}


def test_tritons_kernels_compile_in_bf16_for_sm_75():
    x = torch.empty(64, 1024, dtype=BF16, device="meta")
    with limited_to(CARDS["T4"]), recording("75") as launches:
        triton_backward("rms_norm", x)
    assert ".target sm_75" in launches[0].kernel.asm["ptx"]


def probe_ptx(architecture):
    binary = build_probe((architecture,))
    return "".join(ptx_of(binary, symbol) for symbol in read_resources(binary, architecture))


@needs_nvcc
def test_our_instructions_build_for_sm_75():
    ptx = probe_ptx("75")
    assert "prefetch.global.L2" in ptx and not re.search(r"discard|cp\.async|mbarrier|griddep", ptx)


@needs_nvcc
def test_the_probe_has_every_instruction_that_we_write_by_hand():
    """Or `doctor`, and the test above, would pass where an op does not build."""
    folders = ["common", *BUILT_IN_OPS.values()]
    source = "".join(path.read_text() for folder in folders for path in (CUDA / folder).glob("*.cu*"))
    written = set(re.findall(r'"(?:again: )?([a-z]\w+\.\w+)[\w.:]*[ ;]', source))
    assert {"discard.global", "st.async", "ex2.approx"} <= written
    ptx = probe_ptx("90")
    assert {each for each in written if each not in ptx} == set()


def test_the_probe_includes_every_header_of_the_toolkit_that_a_kernel_does():
    def headers(paths):
        return {name for path in paths for name in re.findall(r"#include <(\w+\.h)>", path.read_text())}

    kernels = [path for folder in ["common", *BUILT_IN_OPS.values()] for path in (CUDA / folder).glob("*.cu*")]
    assert "cooperative_groups.h" in headers(kernels)
    assert headers(kernels) <= headers(with_dependencies(CUDA / "probe" / "probe.cu"))


@needs_nvcc
def test_the_wait_for_other_blocks_acquires_at_the_clusters_scope():
    ptx = probe_ptx("90")
    (scopes,) = set(re.findall(r"mbarrier\.try_wait\.parity(\S*)\.shared", ptx))
    assert scopes == ".acquire.cluster" or (
        scopes == ".relaxed.cluster" and re.search(r"fence\.acquire\S*\.cluster;", ptx)
    )


@needs_nvcc
def test_doctor_says_ok_only_for_what_builds(cli, monkeypatch, tmp_path):
    assert re.search(r"ok +explain of CUDA kernels: nvcc .* builds for sm_", cli("doctor").out)
    (tmp_path / "broken.h").write_text("#error this toolkit is broken")
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", f"-include {tmp_path / 'broken.h'}")
    assert re.search(r"MISSING explain of CUDA kernels: .*this toolkit is broken", cli("doctor").out)


@pytest.mark.gpu
def test_the_driver_is_asked_for_the_largest_cluster():
    device, name = describe_device(0), torch.cuda.get_device_name()
    has_16 = re.search(r"\b(H100|H200|B200)\b", name) and "MIG" not in name
    assert "H100 80GB HBM3" not in name or "MIG" in name or device == CARDS["H100"]
    assert ask_max_cluster(device) in ([16] if has_16 else [1, 8, 16] if int(device.architecture) >= 90 else [1])


# One card for each set of limits. The widths lie just beyond what their clusters, or a single block, can hold.
SMALL_CARDS = ["T4", "A100 MIG 1g", "L4", "H100 MIG 1g", "RTX 5090"]
forced_cards = pytest.mark.parametrize("name", SMALL_CARDS if ON_GPU else SMALL_CARDS[:1])
FORCED_SHAPES = [(300, 4096), (5, 40000), (3, 70001), (3, 131072), (2, 300000)] if ON_GPU else [(2, 40003)]


@forced_cards
def test_rms_norm_in_cuda_is_right_on_the_paths_of_smaller_cards(name):
    with limited_to(CARDS[name]):
        for dtype, (rows, width) in product((BF16, FP32), FORCED_SHAPES):
            x, other, weight = (
                randn(rows, width, dtype=dtype),
                randn(rows, width, dtype=dtype),
                randn(width, dtype=dtype),
            )
            assert_right(add_rms_norm(x, other, weight, kernel="cuda_fused"), x, weight, op="add", residual=other)
            y = rms_norm(x.requires_grad_(), weight.requires_grad_(), kernel="cuda_fused")
            assert_right(y, x, weight)
            assert_right(torch.autograd.grad(y, [x, weight], other), x, weight, op="backward", dy=other)


@forced_cards
@row_ops.main_functions
def test_the_other_ops_in_cuda_are_right_on_the_paths_of_smaller_cards(name, function):
    with limited_to(CARDS[name]):
        for dtype, shape in product((BF16, FP32), FORCED_SHAPES):
            row_ops.assert_right(function, "cuda_fused", randn(*shape, dtype=dtype))


def add_then_norm(x, residual, weight):
    summed = x + residual
    return torch.nn.functional.rms_norm(summed, summed.shape[-1:], weight, 1e-6) + summed


def add_and_norm(x, residual, weight, kernel):
    y, summed = add_rms_norm(x, residual, weight, eps=1e-6, kernel=kernel)
    return y + summed


ADD_RMS_NORM = row_ops.Function(add_and_norm, add_then_norm, lambda x: [torch.randn_like(x), torch.randn_like(x[0])])


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "width"), [("T4", 4096), ("L4", 4096), ("L4", 8192), ("A100", 8192), ("H100", 5)])
@pytest.mark.parametrize("function", [ADD_RMS_NORM, row_ops.FUNCTIONS["layer_norm"]], ids=["add", "layer_norm"])
def test_tritons_backward_is_right_with_fewer_stages(name, width, function):
    with limited_to(CARDS[name]):
        row_ops.assert_right(function, "triton_fused", randn(500, width))
