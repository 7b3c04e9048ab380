"""Who is let into a case, and who is blamed for what goes wrong in it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from tests.made_up import PASS, make_run
from workbench.kernels.registry import OURS
from workbench.ops.shape import Shape
from workbench.runs.case import Case
from workbench.runs.records import Record
from workbench.validation.verdict import Verdict
from workbench.workers.cases import run_case
from workbench.workers.job import Fault, Job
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


def test_two_runs_on_one_card_check_together_and_time_alone():
    both_check, under_way, beside_a_timing = threading.Barrier(2, timeout=60), [], []
    samples = next(iter(make_run({"cuda_fused": 10}).records.values())).samples

    def call(function, *arguments, timeout=0):
        if function in ("validate", "time"):
            under_way.append(function)
            if function == "validate":
                both_check.wait()
            time.sleep(0.05)
            beside_a_timing.extend([len(under_way) - 1] if function == "time" else [])
            under_way.remove(function)
        answers = {"machine": SimpleNamespace(card="Card A"), "device_id": "a", "prepare": (shape(128).shape, None)}
        return (answers | {"validate": PASS, "time": samples}).get(function)

    def run(_):
        worker, job = SimpleNamespace(call=call, files=set()), Job("forward", 0, None, 1, {}, {})
        return run_case(worker, job, shape(128), [OURS["cuda_fused"]], {}).samples

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(run, range(2)))
    assert beside_a_timing == [0, 0]
