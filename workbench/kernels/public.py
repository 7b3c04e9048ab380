"""What the peers of every op share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from workbench.kernels.kernel import Function


def refusing(function: Function, *refusals: str) -> Function:
    """Turns a peer's way of declining a shape, an error with one of these phrases, into ours."""

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            if any(words in repr(error) for words in refusals):
                raise NotImplementedError(f"refuses: {error}") from error
            raise

    return call


@contextmanager
def loading_a_peer(on_gpu: bool) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise NotImplementedError(f'not installed ({error}); pip install ".[peers]"') from error
    if not on_gpu:
        raise NotImplementedError("it needs a GPU")
