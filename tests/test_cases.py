"""Who is let into a case, and who is blamed for what goes wrong in it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.made_up import PASS, make_run
from workbench.kernels.registry import OURS
from workbench.ops.shape import Shape
from workbench.runs.case import Case
from workbench.runs.records import Record
from workbench.timing.methods import Uncapturable
from workbench.validation.verdict import Verdict
from workbench.workers import bench, serve
from workbench.workers.cases import run_case
from workbench.workers.job import Fault, Job, NeedsEager
from workbench.workers.runner import excluded_from


def shape(width):
    return Case("shape", "bf16", Shape((64, width)), timed=True)


def test_a_kernel_is_timed_only_after_passing_fixtures():
    def fixtures(width, verdict):
        return Record(Case("fixtures", "bf16", Shape((5, width))), None, 0, {"mine": verdict})

    records = [fixtures(128, Verdict("unsupported")), fixtures(1024, PASS)]
    assert [bool(excluded_from(shape(width), records)) for width in (128, 1024, 2048)] == [True, False, False]
    assert excluded_from(shape(2048), records[:1])["mine"].status == "unsupported"


def test_a_cuda_error_that_surfaces_in_anothers_turn_is_put_down_to_its_cause():
    def call(function, *arguments, timeout=0):
        if function != "time":
            return {
                "machine": SimpleNamespace(card="Card A"),
                "prepare": (shape(128).shape, None),
                "validate": PASS,
            }.get(function)
        names = [entry.name for entry in arguments[2]]
        if "triton_fused" in names:
            raise Fault(names[0], Verdict("crashed", "CUDA error: an illegal memory access was encountered"), True)
        return next(iter(make_run(dict.fromkeys(names, 10)).records.values())).samples

    job = Job("forward", 0, None, 1, {}, {})
    record = run_case(SimpleNamespace(call=call, files=set()), job, shape(128), list(OURS.values()), {})
    assert [verdict.status for verdict in record.verdicts.values()] == ["pass", "pass", "crashed", "pass"]
    assert "cuda_fused" in record.samples.block_us


@pytest.mark.parametrize("timed", [False, True])
def test_two_runs_share_a_card_until_one_has_a_case_to_time(timed):
    both_check, under_way, most = threading.Barrier(1 if timed else 2, timeout=60), [], []
    samples = next(iter(make_run({"cuda_fused": 10}).records.values())).samples

    def call(function, *arguments, timeout=0):
        if function in ("validate", "time"):
            under_way.append(function)
            both_check.wait()
            most.append(len(under_way))
            time.sleep(0.05)
            under_way.remove(function)
        answers = {"machine": SimpleNamespace(card="Card A"), "device_id": "a", "prepare": (shape(128).shape, None)}
        return (answers | {"validate": PASS, "time": samples}).get(function)

    def run(_):
        worker, job = SimpleNamespace(call=call, files=set()), Job("forward", 0, None, 1, {}, {})
        return bool(run_case(worker, job, replace(shape(128), timed=timed), [OURS["cuda_fused"]], {}).samples)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, range(2))) == [timed, timed]
    assert max(most) == (1 if timed else 2)


@pytest.mark.parametrize(("error", "raised"), [("CUDA out of memory", Fault), ("not permitted", NeedsEager)])
def test_a_capture_that_runs_out_of_memory_is_not_put_down_to_the_kernel(monkeypatch, error, raised):
    def time_kernels(*_, watch, **__):
        with watch("mine"):
            raise Uncapturable(error)

    monkeypatch.setattr(bench, "time_kernels", time_kernels)
    monkeypatch.setattr(serve, "announce", lambda _: None)
    with pytest.raises(raised) as found:
        bench.time_on(SimpleNamespace(inputs=None), None, {}, False, 0)
    assert raised is NeedsEager or found.value.verdict.status == "environment"
