"""Changes to other libraries' attributes, and to the environment, that last for a `with` block."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_ABSENT = object()


@contextmanager
def overridden(owner: Any, name: str, value: Any, create: bool = False) -> Iterator[None]:
    """Without `create` it raises AttributeError if there is nothing to override, as when a library has renamed it."""
    before = getattr(owner, name, _ABSENT) if create else getattr(owner, name)
    if isinstance(owner, type):  # as the class holds it, or an inherited one would become its own
        before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if before is _ABSENT else setattr(owner, name, before)


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
