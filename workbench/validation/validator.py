"""The one validator: calls a kernel on each trial of a case, and looks at everything it left behind."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import xxhash

from workbench.errors import declines
from workbench.kernels.autotuning import configuration
from workbench.kernels.kernel import CannotRedraw, Kernel
from workbench.ops.basis import Method
from workbench.ops.description import Op
from workbench.ops.shape import Shape
from workbench.ops.tensors import count_elements
from workbench.validation.comparison import Comparison
from workbench.validation.examination import Attempt, Examination
from workbench.validation.provenance import Author
from workbench.validation.trial import Trial
from workbench.validation.verdict import Check, Failure, Remark, Status, Verdict, distinct_reasons

_FILLS_THE_GPU = 1 << 22  # elements of one input, beyond which later blocks find what earlier ones left anyway
# Beside other processes a GPU loses what a call leaves in shared memory: now and then with few rows, as the first trial
# has, and nearly always with hundreds.
_TRIES_FOR_LEFTOVERS = 3


def _is_small(op: Op, trial: Trial) -> bool:
    if trial.inputs.device.type != "cuda":
        return op.is_quick(trial.inputs)
    return max(count_elements([each]) for each in trial.inputs.activations().values()) <= _FILLS_THE_GPU


def _on_each_schedule(exam: Examination, kernel: Kernel, trial: Trial) -> list[Attempt]:
    """Up to the first that fails."""
    outcomes = []
    for schedule in kernel.schedules:
        with schedule():
            outcomes.append(exam.run(trial))
        if outcomes[-1].comparison.failure:
            break
    return outcomes


class _Validation:
    """One pass over a case's trials."""

    def __init__(self, kernel: Kernel, op: Op, before_call: Callable[[str], None]) -> None:
        self.kernel, self.op, self.exam = kernel, op, Examination(kernel, op, before_call)
        self.comparisons, self.failures = list[Comparison](), list[Failure]()
        self.ran, self.declined, self.reasons = list[Trial](), list[Trial](), list[str]()
        self.checks = [Check.VALUES, Check.POISON, Check.OUTPUT, Check.GUARD, Check.INPUT]
        self.tuned: dict[Shape, tuple[Trial, int]] = {}  # a trial of each shape, and how many configurations it has
        self.last, self.refused = Attempt(Comparison()), set[Shape]()
        self.right_shapes, self.wrong_shapes = set[Shape](), set[Shape]()  # of any trial

    def run(self, trial: Trial) -> None:
        try:
            with configuration(None) as tuning:
                outcomes = _on_each_schedule(self.exam, self.kernel, trial)
        except Exception as error:
            if not declines(error):
                raise
            self.declined.append(trial)
            self.refused |= set() if isinstance(error, CannotRedraw) else {trial.inputs.shape}
            self.reasons.append(str(error) or type(error).__name__)
            return
        self.ran.append(trial)
        self.last, failure = outcomes[-1], outcomes[-1].comparison.failure
        self.comparisons += [outcome.comparison for outcome in outcomes]
        if tuning.most > 1 and self.kernel.is_users and trial.check == Check.VALUES:
            self.tuned[trial.inputs.shape] = trial, tuning.most
        if trial.redraw and not failure and not self.failures and trial.answer.method != Method.GIVEN:
            self.checks.append(Check.BIAS)
            failure = self.exam.find_bias(trial, self.last)
        # A trial that probes for state says nothing new about a kernel that is already wrong.
        if failure and not (self.failures and trial.check == Check.STATE):
            self.failures.append(failure)
            self.wrong_shapes.add(trial.inputs.shape)
        elif not failure:
            self.right_shapes.add(trial.inputs.shape)

    def hinted_failures(self) -> list[Failure]:
        """An op's file has some fixtures at one shape alone, whose values are then not to blame."""
        if self.op.bounds or not (self.wrong_shapes and self.right_shapes) or self.wrong_shapes & self.right_shapes:
            return self.failures
        aligned = self.ran[-1].inputs.shape  # the last trials keep the alignment of the shape that was asked for
        if aligned in self.wrong_shapes:
            return self.failures
        hint = f"the shape, as it is right at {aligned}"
        if max(map(max, self.wrong_shapes)) <= max(map(max, self.right_shapes)):  # or it fails for length
            hint += "; if it is meant for such shapes alone, say which with --serves"
        return [replace(failure, cause=hint) for failure in self.failures]

    def probes(self) -> Iterator[Failure | None]:
        """The further calls, for a kernel that has passed every trial."""
        if small := [trial for trial in self.ran if trial.check == Check.VALUES and _is_small(self.op, trial)]:
            yield self.exam.find_leftovers(small[-1])
            if len(small) > 1 and small[0].inputs.device.type == "cuda":
                yield from (self.exam.find_leftovers(small[0]) for _ in range(_TRIES_FOR_LEFTOVERS))
            self.checks += [Check.RACE] if self.kernel.interleaved else []
            yield self.exam.find_races(small[-1])
        if self.kernel.is_users:
            yield self.exam.find_reuse((small or self.ran)[-1])
        for trial, count in self.tuned.values():
            yield self.exam.find_bad_configuration(trial, count)

    def has_no_custom_kernel(self) -> bool:
        """By the latest trial that can tell. A kernel that copies must do so on more than one to count as none."""
        copies = 0
        for trial in reversed(self.ran):
            if (author := self.exam.author(trial)) in (Author.KERNEL, Author.PYTORCH):
                self.checks.append(Check.ORIGIN)
                return author == Author.PYTORCH
            copies += author == Author.COPIED
        self.checks += [Check.ORIGIN] * (copies > 1)
        return copies > 1

    def verdict(self) -> Verdict:
        reasons = distinct_reasons(self.reasons)
        if not self.ran:
            return Verdict(Status.UNSUPPORTED, reasons)
        if not self.failures and self.refused & {trial.inputs.shape for trial in self.ran}:
            return Verdict(Status.UNSUPPORTED, f"it takes a shape with some values and not with others: {reasons}")
        remarks = [remark for each in self.comparisons for remark in each.remarks]
        last, repeatable, batch_invariant = self.ran[-1], None, None
        if not self.failures:
            self.checks += [
                Check.STATE,
                *[Check.STREAM] * (last.inputs.device.type == "cuda" or bool(self.kernel.interleaved)),
            ]
            failure, repeatable = self.exam.repeat(last, self.last)
            self.failures += filter(None, [failure or next(filter(None, self.probes()), None)])
        if not self.failures:
            batch_invariant = self.exam.is_batch_invariant(last, self.last)
            remarks += [Remark.NO_CUSTOM_KERNEL] * (self.kernel.is_users and self.has_no_custom_kernel())
            remarks += [Remark.STRAY_READ] * self.exam.has_read_astray
        measured = [each for each in self.comparisons if each.max_error or not each.failure]
        total = len(self.ran) + len(self.declined)
        return Verdict(
            Status.WRONG if self.failures else Status.PASS,
            f"it declined {len(self.declined)} of {total} fixtures: {reasons}" if self.declined else "",
            tuple(self.hinted_failures()),
            fixtures=len(self.ran),
            max_error=max((each.max_error for each in measured), default=None),
            tolerance_used=max((each.tolerance_used for each in measured), default=None),
            repeatable=repeatable,
            batch_invariant=batch_invariant,
            inputs=xxhash.xxh3_128_hexdigest("".join(trial.checksum for trial in self.ran).encode()),
            remarks=tuple(dict.fromkeys(remarks)),
            checks=tuple(dict.fromkeys(self.checks)),
        )


def _validate(kernel: Kernel, op: Op, trials: Sequence[Trial], before_call: Callable[[str], None]) -> Verdict:
    validation = _Validation(kernel, op, before_call)
    for trial in trials:
        validation.run(trial)
    return validation.verdict()


def validate(
    kernel: Kernel, op: Op, trials: Sequence[Trial], before_call: Callable[[str], None] = lambda _: None
) -> Verdict:
    """Raises whatever the kernel raises, unless that only declines a trial."""
    verdict = _validate(kernel, op, trials, before_call)
    if kernel.on_default_stream is None or all(failure.check != Check.STREAM for failure in verdict.failures):
        return verdict
    with kernel.on_default_stream():
        verdict = _validate(kernel, op, trials, before_call)
    return replace(verdict, remarks=(*verdict.remarks, *[Remark.DEFAULT_STREAM] * (verdict.status == Status.PASS)))
