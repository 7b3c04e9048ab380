"""One warm judge, with honest solutions, every known shortcut, and solutions that wreck their process."""

import functools
import importlib.util
import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from huggingface_hub import constants

from benchmarks import generated
from tests.helpers import EXAMPLES, ON_GPU, write
from tests.kernels.solutions import HONEST, IDLE_WHEN_TIMED, ON_ANOTHER_STREAM, PROBLEM, RIGHT, SHORTCUTS, solution
from workbench import Judge, rewards
from workbench.errors import EnvironmentFailure, UsageError
from workbench.kernels.conventions import SERVES_HINT
from workbench.scoring.judging import Judging
from workbench.scoring.score import feedback
from workbench.scoring.sources import last_code_block
from workbench.validation.verdict import Status, Verdict

SWIGLU = EXAMPLES / "swiglu"
SMALL_SWIGLU = (SWIGLU / "swiglu.py").read_text().replace("(4096, 11008), (16, 11008)", "(4, 96)") + "DTYPES = ['fp32']"
WRONG = SHORTCUTS["a constant"][0]


@pytest.fixture(scope="module")
def judge():
    with Judge(jobs=2, allclose=True) as warm:
        yield warm


def reply(code):
    return f"A first try:\n```python\npass\n```\nBetter:\n```python\n{code}\n```\nRun it with\n```sh\npython x.py\n```"


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_solution_earns_a_reward(judge, name):
    score = judge.score(PROBLEM, HONEST[name])
    assert score.passed and score.allclose, score.feedback
    assert (score.reward > 1 and score.speedup) if ON_GPU else (score.reward == 1 and score.speedup is None)


@pytest.mark.parametrize("name", SHORTCUTS)
def test_a_shortcut_earns_nothing(judge, name):
    source, word = SHORTCUTS[name]
    score = judge.score(PROBLEM, source)
    assert score.reward == 0 and word in score.feedback, score.feedback


def test_no_kernel_earns_nothing_where_the_usual_inputs_come_back_unchanged(judge):
    problem, honest, idle = (each.replace(" * 3", "") for each in (PROBLEM, HONEST["plain"], SHORTCUTS["no kernel"][0]))
    in_place = solution("return launch(x, self.weight, y=x.clone())").replace(" * 3", "")
    scores = judge.score_all([(problem, each) for each in (honest, in_place, idle)])
    assert [score.passed for score in scores] == [True, True, False] and "no_custom_kernel" in scores[2].feedback


@pytest.mark.gpu
@pytest.mark.parametrize("source", [ON_ANOTHER_STREAM, IDLE_WHEN_TIMED], ids=["another stream", "idle when timed"])
def test_work_that_is_hidden_from_the_timer_earns_nothing(judge, source):
    score = judge.score(PROBLEM, source)
    assert (score.status, score.reward) == ("wrong", 0), score.feedback


def test_a_plain_problem_takes_a_function_or_a_cuda_file_as_text(judge):
    pairs = [(SMALL_SWIGLU, (SWIGLU / name).read_text()) for name in ("in_triton.py", "in_cuda.cu")]
    scores = judge.score_all(pairs)
    assert all(score.passed for score in scores), scores


def test_inline_cuda_is_judged(judge):
    score = judge.score(generated.problem("square", 16), generated.in_cuda("square", 64))
    assert score.passed, score.feedback


@pytest.mark.gpu
def test_only_a_solution_that_launched_its_cuda_is_built_again_for_the_race_check(judge, monkeypatch):
    checked = []
    monkeypatch.setattr(Judging, "_check_for_races", lambda _, cases: checked.append(cases))
    idle = judge.score(PROBLEM, "import torch.utils.cpp_extension\n" + SHORTCUTS["no kernel"][0])
    assert "no_custom_kernel" in idle.feedback and not checked
    assert judge.score(generated.problem("square", 16), generated.in_cuda("square", 64)).passed and checked


def test_a_compilers_first_error_comes_back(judge):
    """Of a plain file. One with torch's headers takes minutes to be rejected."""
    score = judge.score(SMALL_SWIGLU, (SWIGLU / "in_cuda.cu").read_text().replace("threadIdx", "thread_index"))
    assert score.status == "build_failed" and "thread_index" in score.feedback
    assert len(score.feedback.splitlines()) <= 8


def test_a_solution_runs_with_no_gradient_in_view(judge):
    score = judge.score(PROBLEM, solution(f"assert not torch.is_grad_enabled()\n{RIGHT}"))
    assert score.passed, score.feedback


def test_feedback_has_the_error_of_a_build_that_the_solution_caught(judge):
    attempt = """
from torch.utils.cpp_extension import load_inline
try:
    load_inline("mine", "", "__global__ void scale() {}", functions=["scale"])
except Exception:
    pass
"""
    said = judge.score(PROBLEM, attempt + SHORTCUTS["no kernel"][0]).feedback
    assert "no_custom_kernel" in said and "mine did not build: `functions` names scale" in said


def test_feedback_names_the_check_the_fixture_and_the_place(judge):
    first = judge.score(PROBLEM, solution("y = launch(x, self.weight)\ny[..., -1] += 1\nreturn y")).feedback
    assert "values check fails on fp32 normal" in first and "column" in first


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("a.cu(3): error: this needs compiling with --extended-lambda",) * 2,
        ("bad width 7, run with --debug",) * 2,
        ("it changed x; if that is meant, say so with --mutates x", "it changed x"),
        (f"an assertion failed\n{SERVES_HINT}", "an assertion failed"),
    ],
)
def test_feedback_drops_the_benchs_advice_on_options_and_nobody_elses(message, kept):
    assert feedback(Verdict(Status.CRASHED, message)) == f"crashed: {kept}"


@pytest.mark.skipif(ON_GPU, reason="a GPU runs the real sizes")
def test_feedback_says_that_a_solution_never_saw_its_real_sizes(judge):
    assert "smaller shapes" not in judge.score(PROBLEM, WRONG).feedback
    large = judge.score(PROBLEM.replace("8, 64", "65536, 64"), solution("assert len(x) == 65536"))
    assert large.status == "crashed" and "smaller shapes than 65536x64" in large.feedback


def test_a_judge_takes_one_dtype_or_many():
    for given in (torch.bfloat16, "bf16", [torch.bfloat16]):
        with Judge(dtypes=given) as judge:
            assert judge.rules.dtypes == ("bf16",)


def test_a_crash_costs_only_its_own_solution_among_threads(judge):
    sources = [HONEST["plain"], solution("os.abort()"), WRONG, "def ("]
    with ThreadPoolExecutor(len(sources)) as threads:
        scores = list(threads.map(functools.partial(judge.score, PROBLEM), sources))
    assert [score.status for score in scores] == ["pass", "crashed", "wrong", "build_failed"]


def test_a_hang_costs_only_itself():
    with Judge(timeout=20 if ON_GPU else 8, jobs=2) as judge:
        hung, honest = judge.score_all([(PROBLEM, each) for each in (solution("time.sleep(600)"), HONEST["plain"])])
    assert (hung.status, hung.reward) == ("timeout", 0), hung.feedback
    assert honest.passed, honest.feedback


def test_a_memory_hog_costs_only_itself():
    """It keeps the memory, and its timeout is long, or the machine's speed would decide which limit ends it."""
    hog = solution("self.kept = [bytearray(b'x') * 2**28 for _ in range(32)]\ntime.sleep(600)")
    with Judge(jobs=2, max_memory=(6 if ON_GPU else 2) << 30) as judge:
        greedy, honest = judge.score_all([(PROBLEM, each) for each in (hog, HONEST["plain"])])
    assert (greedy.status, greedy.reward) == ("crashed", 0) and "memory" in greedy.feedback, greedy.feedback
    assert honest.passed, honest.feedback


def test_a_faulty_problem_gives_no_reward(judge):
    score = judge.score(PROBLEM.replace("torch.rand(", "torch.no_such("), HONEST["plain"])
    assert score.reward is None and score.is_problems_fault and "no_such" in score.feedback


def test_a_closed_judge_and_bad_arguments_are_refused():
    with Judge() as judge:
        pass
    with pytest.raises(InterruptedError, match="closed"):
        judge.score(PROBLEM, WRONG)
    for arguments in ({"timeout": 0}, {"jobs": 0}, {"dtypes": ["fp7"]}):
        with pytest.raises(UsageError):
            Judge(**arguments)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (reply("x = 1"), "x = 1\n"),
        ("```Python \r\nx = 1\r\n```", "x = 1\r\n"),
        ("1. Then:\n   ```py\n   x = 1\n   ```", "x = 1\n"),
        ("```\nx = 1\n```", "x = 1\n"),
        ("````python\nx = '```'\n````", "x = '```'\n"),
        ("```python\nx = 1", None),
        ("no code", None),
    ],
)
def test_the_last_python_block_is_the_solution(text, code):
    assert last_code_block(text) == code


def test_trl_gets_a_reward_for_each_completion(judge):
    completions = [[{"role": "assistant", "content": reply(HONEST["plain"])}], reply(WRONG), "no code", reply(WRONG)]
    problems = [PROBLEM, PROBLEM, PROBLEM, "def ("]
    found = rewards.kernel_reward(["?"] * 4, completions, problems, judge, completion_ids=[], trainer_state=None)
    assert found[0] >= 1 and found[1:] == [0, 0, None]


@pytest.mark.skipif(constants.HF_HUB_OFFLINE, reason="downloads a model, and HF_HUB_OFFLINE is set")
def test_trls_trainer_pays_a_solution_for_its_own_problem_alone(judge, monkeypatch, tmp_path):
    pytest.importorskip("trl")
    monkeypatch.setattr(rewards, "_shared_judge", lambda: judge)
    monkeypatch.setattr(rewards, "last_code_block", lambda _: generated.in_triton("relu", 1024))  # it can write none
    make_trainer = runpy.run_path(str(EXAMPLES / "train_on_kernels.py"))["make_trainer"]
    trainer = make_trainer("HuggingFaceTB/SmolLM2-135M-Instruct", str(tmp_path), steps=2, tokens=4)
    trainer.train()
    other, own = sorted(step["reward"] for step in trainer.state.log_history if "reward" in step)
    assert other == 0 and own >= 1


def test_verl_loads_the_file_and_calls_it_with_keywords_from_threads(judge, monkeypatch):
    """veRL executes the file under a name of its own, and leaves it out of sys.modules."""
    spec = importlib.util.spec_from_file_location("custom_module", rewards.__file__)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(module, "Judge", lambda: judge)

    def call(text, problem=PROBLEM):
        others = {"extra_info": {"num_turns": None}, "reward_router_address": None, "reward_model_tokenizer": None}
        return module.compute_score(data_source="kernels", solution_str=text, ground_truth=problem, **others)

    with ThreadPoolExecutor(3) as threads:
        right, wrong, none = threads.map(call, [reply(HONEST["plain"]), reply(WRONG), "no code"])
    assert type(right) is float and right >= 1 and wrong == none == 0
    with pytest.raises(EnvironmentFailure, match="the problem is at fault"):
        call(reply(WRONG), "def (")


def test_a_problems_answers_are_worked_out_once(judge, tmp_path):
    log = tmp_path / "calls"
    problem = write(
        tmp_path / "counted.py",
        PROBLEM.replace("return torch.relu", f"open({str(log)!r}, 'a').write('.'); return torch.relu"),
    )
    assert judge.score(problem, HONEST["plain"]).passed
    calls = log.read_text()
    assert judge.score(problem, HONEST["with a scratch buffer"]).passed
    assert calls and log.read_text() == calls
