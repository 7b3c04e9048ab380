"""Who may use the GPU: any number of kernels that are being checked, or the one case that is being timed.

The locks are on files, so they hold between all runs and judges of a machine, and end with a process that is killed.
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Self

FOLDER = Path(tempfile.gettempdir())


class Use(IntEnum):
    NONE = fcntl.LOCK_UN
    SHARED = fcntl.LOCK_SH
    ALONE = fcntl.LOCK_EX


class Turn:
    """One thread's use of the GPU with this UUID. With no GPU nobody waits."""

    def __init__(self, gpu: str | None) -> None:
        paths = [FOLDER / f"workbench-{gpu}.{name}" for name in ("turns", "queue")] if gpu else []
        # Where another user has made the file, Linux may refuse to open it with O_CREAT.
        self._files = [os.open(path, os.O_RDONLY | os.O_CREAT * (not path.exists()), 0o666) for path in paths]
        self._use = Use.NONE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._files:
            os.close(file)

    def _change(self, use: Use) -> None:
        self._use = use
        if not self._files:
            return
        turns, queue = self._files
        fcntl.flock(turns, Use.NONE)
        if use != Use.NONE:
            # Whoever waits to be alone keeps newcomers out meanwhile, or the sharers would never all be gone.
            fcntl.flock(queue, Use.ALONE)
            fcntl.flock(turns, use)
            fcntl.flock(queue, Use.NONE)

    def switch(self, use: Use) -> None:
        """A turn alone is never interrupted."""
        if self._use != Use.ALONE:
            self._change(use)

    @contextmanager
    def using(self, use: Use) -> Iterator[None]:
        before = self._use
        self.switch(use)
        try:
            yield
        finally:
            if before != Use.ALONE:
                self._change(before)
