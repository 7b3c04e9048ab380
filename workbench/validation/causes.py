"""The likely cause of a kernel's failures. It is a guess, from which inputs it fails on and where its errors lie."""

from collections.abc import Sequence

from workbench.validation.verdict import Check, Failure

# Each holds for a kernel that is right on ordinary values. The first whose fixtures it fails is taken.
_BY_FIXTURE = {
    ("both_signs",): "it takes its inputs to be positive, or does not mask the end of a ragged shape",
    ("zero_rows", "tiny", "small"): "it goes wrong on small values, as when eps is missing or in the wrong place",
    ("huge", "large", "spread", "overflow", "far"): (
        "it goes wrong on values far from 0, as when something overflows or cancels, or a maximum is not subtracted"
    ),
    ("negative", "positive"): (
        "it goes wrong where all values have one sign, as when a maximum or a minimum starts at 0 or sees padding of "
        "zeros, or a long sum has too few bits"
    ),
    ("offset",): "it goes wrong on values that are all far from 0, as when two large terms cancel",
    ("spike", "outliers"): "it goes wrong where a few columns outweigh the rest, as when a sum leaves one out",
    ("drawn_again", "uneven"): "it leaves out a weight, a bias or running statistics, or relies on its usual values",
    ("broadcast_dy", "transposed_dy"): "it takes the incoming gradient to be contiguous",
    ("masked_dy",): "it goes wrong where rows of the incoming gradient are 0, or differ much in size",
    ("masked",): "it mishandles a masked value, as by inf - inf or by a clamp",
    ("nan_row",): "it hides a NaN, as max and a comparison do, or lets it reach other rows",
    # After nan_row: the right result for an infinity has a NaN, so a kernel that hides those fails here too.
    ("infinity",): "it mishandles an infinite value, as by inf - inf or by a clamp",
    ("mixed_scale", "scaled_rows"): "it takes a scale from another row, or shares one between rows",
    ("zeros",): "it treats zeros specially, or divides by them",
}
_BY_CHECK = {
    Check.VALUES: "the formula differs from the reference's, an index or a sum is wrong, or a barrier is missing",
    Check.BIAS: "a value is cut off rather than rounded to nearest, or a factor that many elements share is rounded",
    Check.POISON: "NaN from unwritten memory, a read out of bounds, a missing barrier, 0 / 0 or an overflow",
    Check.OUTPUT: "it allocates or returns something other than what the reference returns",
    Check.GUARD: "a store has no bounds check, or its mask or index is off by one",
    Check.INPUT: "it writes its result or a temporary into an input",
    Check.STATE: "something lasts from one call to the next: a cache, a constant, or memory that is never cleared",
    Check.RACE: "a barrier or an atomic operation is missing",
    Check.STREAM: "it works on a stream of its own, and does not wait for the caller's",
    Check.REPLAY: "it relies on a pause between calls, or on work that the host does in each",
    Check.MEMCHECK: "an index goes out of bounds, or a pointer is not aligned",
    Check.RACECHECK: "a barrier is missing between a write to shared memory and another thread's access",
}


def is_ordinary(fixture: str) -> bool:
    """Whether its values are of no special range, so that a failure on it says the most."""
    return fixture.startswith("normal")


def likely_cause(example: Failure, others: Sequence[Failure]) -> str:
    """Of one failure, given all the others of its kernel. Empty where the failure is its own explanation."""
    if example.cause:
        return example.cause
    fixtures = [each.fixture for each in (example, *others) if each.check in (Check.VALUES, Check.POISON)]
    if any(fixture.startswith("large ") for fixture in fixtures):  # then it is not about small values
        fixtures = [fixture for fixture in fixtures if not fixture.startswith("small")]
    if example.check in (Check.VALUES, Check.POISON) and not any(map(is_ordinary, fixtures)):
        for names, cause in _BY_FIXTURE.items():
            if any(fixture.startswith(names) for fixture in fixtures):
                return cause
    return _BY_CHECK.get(example.check, "")
