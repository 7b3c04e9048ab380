"""The one validator: calls a kernel on each trial of a case, and looks at everything it left behind."""

from collections.abc import Callable, Sequence

import xxhash

from workbench.errors import declines
from workbench.kernels.kernel import Kernel
from workbench.ops.description import Op
from workbench.ops.tensors import count_elements
from workbench.validation.comparison import Comparison
from workbench.validation.examination import Examination, Outcome
from workbench.validation.trial import Trial
from workbench.validation.verdict import Check, Failure, Status, Verdict

_FILLS_THE_GPU = 1 << 22  # elements of one input, beyond which later blocks find what earlier ones left anyway


def _is_small(op: Op, trial: Trial) -> bool:
    if trial.inputs.device.type != "cuda":
        return op.is_quick(trial.inputs)
    return max(count_elements([each]) for each in trial.inputs.activations().values()) <= _FILLS_THE_GPU


def _on_each_schedule(exam: Examination, kernel: Kernel, trial: Trial) -> list[Outcome]:
    """Up to the first that fails."""
    outcomes = []
    for schedule in kernel.schedules:
        with schedule():
            outcomes.append(exam.run(trial))
        if outcomes[-1].comparison.failure:
            break
    return outcomes


def _kinds(trials: Sequence[Trial]) -> set[tuple[object, ...]]:
    """What a kernel may decline by: the shape, and for a module whether the parameters are its own."""
    return {(trial.inputs.shape, trial.inputs.redrawn and bool(trial.inputs.weights)) for trial in trials}


def validate(
    kernel: Kernel, op: Op, trials: Sequence[Trial], before_call: Callable[[str], None] = lambda _: None
) -> Verdict:
    """Raises whatever the kernel raises, unless that only declines a trial."""
    exam = Examination(kernel, op, before_call)
    comparisons, failures, ran, declined, reasons = list[Comparison](), list[Failure](), [], [], []
    for trial in trials:
        try:
            outcomes = _on_each_schedule(exam, kernel, trial)
        except Exception as error:
            if not declines(error):
                raise
            declined.append(trial)
            reasons.append(str(error) or type(error).__name__)
            continue
        ran.append(trial)
        last = outcomes[-1]
        comparisons += [outcome.comparison for outcome in outcomes]
        # A trial that probes for state says nothing new about a kernel that is already wrong.
        if last.comparison.failure and not (failures and trial.check == Check.STATE):
            failures.append(last.comparison.failure)
    if not ran:
        return Verdict(Status.UNSUPPORTED, reasons[0])
    if not failures and _kinds(declined) & _kinds(ran):
        return Verdict(Status.UNSUPPORTED, f"it takes a shape with some values and not with others: {reasons[0]}")

    repeatable = batch_invariant = None
    if not failures:
        failure, repeatable = exam.repeat(ran[-1], last)
        small = [trial for trial in ran if trial.check == Check.VALUES and _is_small(op, trial)]
        if not failure and small:
            failure = exam.find_leftovers(small[-1]) or exam.find_races(small[-1])
        if failure:
            failures.append(failure)
        else:
            batch_invariant = exam.is_batch_invariant(ran[-1], last)
    measured = [each for each in comparisons if each.max_error or not each.failure]
    return Verdict(
        Status.WRONG if failures else Status.PASS,
        f"it declined {len(declined)} of {len(trials)} fixtures: {reasons[0]}" if declined else "",
        tuple(failures),
        fixtures=len(ran),
        max_error=max((each.max_error for each in measured), default=None),
        tolerance_used=max((each.tolerance_used for each in measured), default=None),
        repeatable=repeatable,
        batch_invariant=batch_invariant,
        inputs=xxhash.xxh3_128_hexdigest("".join(trial.checksum for trial in ran).encode()),
        remarks=tuple(dict.fromkeys(remark for each in comparisons for remark in each.remarks)),
    )
