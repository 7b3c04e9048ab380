"""`model`."""

import io
import shutil
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench import errors
from workbench.cli.compare import conclude, progress_display
from workbench.cli.folders import run_folder
from workbench.cli.planning import choose_kernels, preliminary_cases, stored_cases
from workbench.errors import EnvironmentFailure, UsageError
from workbench.kernels.registry import Origin
from workbench.models.request import DEFAULT_PROMPTS, Description, Request
from workbench.ops import get_outline, make_label
from workbench.ops.outline import Options, fixture_shape
from workbench.reporting.report import write_report
from workbench.reporting.results import exit_status
from workbench.runs.case import Case, Kind
from workbench.runs.records import (
    EAGER_ROLLOUT,
    GRAPH_ROLLOUT,
    MASKED_STEP,
    OBJECTIVE,
    TIMED_STUDIES,
    TRAINING_STEP,
    UNTIMED,
    Plan,
    Study,
)
from workbench.runs.store import RunFile
from workbench.workers.pool import LocalPool, usual_jobs
from workbench.workers.runner import Progress, Settings, execute
from workbench.workers.turns import Turn, Use
from workbench.workers.worker import Worker, ask

INPUTS = "inputs.safetensors"
MAX_PROMPTS, MAX_PROMPT_FILE_BYTES = 256, 1 << 20


def read_prompts(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_PROMPT_FILE_BYTES + 1)
        if len(data) > MAX_PROMPT_FILE_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_PROMPT_FILE_BYTES >> 20} MiB for prompts")
        return list(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 (at byte {error.start}); save it as UTF-8") from None


def _request(options: Namespace) -> Request:
    typed: Sequence[str] = read_prompts(options.prompts) if options.prompts else options.prompt or DEFAULT_PROMPTS
    prompts = tuple(prompt.strip() for prompt in typed if prompt.strip())
    if not 0 < len(prompts) <= MAX_PROMPTS:
        raise UsageError(f"there are {len(prompts)} prompts that are not blank; give from 1 to {MAX_PROMPTS}")
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in "".join(prompts)):
        raise UsageError("a prompt is not UTF-8 text; save or type it as UTF-8")
    sizes = options.layers, options.batch, options.tokens
    return Request(options.model, prompts, options.dtype, options.random_weights, *sizes, options.seed, options.compile)


def _check_destination(path: Path | None, may_replace: bool) -> None:
    if path and path.exists() and (path.is_dir() or not may_replace):
        raise UsageError(f"{path} exists: add --overwrite, or give --save-inputs another file")
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def _provisionally(inputs: Path, file: RunFile) -> Iterator[None]:
    """Lets the block write `inputs`. If the run is refused before it starts, the folder is left as it was."""
    earlier = inputs.rename(inputs.with_suffix(".earlier")) if inputs.exists() else None
    try:
        yield
    finally:
        if file.run is None:
            inputs.unlink(missing_ok=True)
            if earlier:
                earlier.rename(inputs)
        elif earlier:
            earlier.unlink()


def _plan(options: Namespace, description: Description, inputs: Path) -> Plan:
    label = make_label(description.op, False)
    outline = get_outline(label)
    cases = stored_cases(outline, inputs, None, Options(), timed=False)
    if description.on_gpu:
        cases += [Case(Kind.SHAPE, options.dtype, shape, cases[0].options, True) for shape in description.shapes]
    # The activations bring many rows of their own, which spares the emulator the tall fixture.
    fixtures = preliminary_cases(outline, cases, typed=True)
    fixtures = [replace(case, shape=fixture_shape(case.shape.width, description.on_gpu)) for case in fixtures]
    return Plan(label, options.seed, *choose_kernels(options, [], outline), (*fixtures, *cases), None, str(inputs))


def _run_studies(worker: Worker, request: Request, file: RunFile, turn: Turn, progress: Progress) -> None:
    run = file.run
    assert run is not None

    def study(name: str, function: str, *arguments: Any) -> None:
        if name not in run.studies:
            progress(name, len(run.records), len(run.header.plan.cases))
            with turn.using(Use.ALONE if name in (*TIMED_STUDIES, MASKED_STEP) else Use.SHARED):
                file.append(ask(worker, function, request, *arguments))

    study("prompts", "prompts")
    if exit_status(run) != errors.OK:
        return  # a wrong kernel gets no time
    study("agreement", "agree", [entry.name for entry in run.header.plan.kernels if entry.origin == Origin.OURS])
    if UNTIMED in run.header.model:
        return
    if OBJECTIVE in run.header.model:
        study(MASKED_STEP, "train_masked")
        return
    study(EAGER_ROLLOUT, "roll_out", False)
    try:
        study(GRAPH_ROLLOUT, "roll_out", True)
    except EnvironmentFailure as error:
        if "captur" not in str(error):
            raise
        file.append(Study(GRAPH_ROLLOUT, None, {}, {"error": str(error)}))
    study(TRAINING_STEP, "train", bool(run.studies[GRAPH_ROLLOUT].series))


def run(options: Namespace) -> int:
    request = _request(options)
    _check_destination(options.save_inputs, options.overwrite or options.resume)
    folder = run_folder(options.out, "model", options.resume)
    with RunFile(folder, options.resume, options.overwrite) as file, ExitStack() as resources:
        worker = Worker("workbench.models.service")
        resources.callback(worker.stop)
        pool = resources.enter_context(closing(LocalPool(options.jobs or usual_jobs())))
        progress = resources.enter_context(progress_display())
        turn = resources.enter_context(Turn(pool.submit(ask, "device_id").result()))

        inputs = folder / INPUTS
        with turn.using(Use.SHARED):
            description: Description = ask(worker, "describe", request)
            if file.run is None or not inputs.exists():
                resources.enter_context(_provisionally(inputs, file))
                ask(worker, "record_inputs", request, inputs)
        limits = options.timeout, options.max_memory, options.require_gpu
        settings = Settings(options.command_line, *limits, description.facts, description.weights)
        finished = execute(_plan(options, description, inputs), settings, pool, file, progress)
        if options.save_inputs and options.save_inputs.resolve() != inputs.resolve():
            shutil.copyfile(inputs, options.save_inputs)
        try:
            _run_studies(worker, request, file, turn, progress)
        except EnvironmentFailure as error:
            report = write_report(finished, folder)
            if "out of memory" not in str(error):
                raise
            raise EnvironmentFailure(
                f"the GPU ran out of memory; free it and --resume, or lower --batch, --tokens or --layers. See {report}"
            ) from None
        resources.close()
        return conclude(finished, folder)
