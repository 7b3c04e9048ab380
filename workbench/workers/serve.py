"""The inside of a worker process: answers requests, and says whose code is running."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Connection

from workbench.errors import EnvironmentFailure, UsageError
from workbench.validation.verdict import Verdict
from workbench.workers.diagnosis import diagnose, summarize
from workbench.workers.job import Activity, Fault, NeedsEager

announce: Callable[[Activity], None] = lambda _: None  # noqa: E731


@contextmanager
def watching(kernel: str, where: str = "", building: bool = False) -> Iterator[None]:
    """Whatever goes wrong inside is put down to this kernel, unless the machine ran out of something."""
    announce(Activity(kernel, where, building))
    try:
        yield
    except (Fault, NeedsEager):
        raise
    except BaseException as error:
        verdict = diagnose(error)
        spoiled = verdict.status == "environment" or "CUDA" in str(error)  # most CUDA errors outlast the call
        raise Fault(kernel, verdict, spoiled and verdict.status != "unsupported") from None
    finally:
        announce(Activity(None))


def main(service: str) -> None:
    global announce
    # Take the two pipes for ourselves, so that a kernel that prints or reads cannot disturb them.
    requests, replies = Connection(os.dup(0), writable=False), Connection(os.dup(1), readable=False)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    announce = replies.send
    while request := requests.recv():
        try:
            reply = getattr(import_module(service), request[0])(*request[1])
        except (Fault, NeedsEager, UsageError, EnvironmentFailure) as error:
            reply = error
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = f"{summarize(error)} ({os.path.basename(place.filename)}:{place.lineno})"
            reply = Fault(None, Verdict("environment", message), spoils_process=True)
        replies.send(reply)


if __name__ == "__main__":
    import_module("workbench.workers.serve").main(sys.argv[1])  # the copy of this module that the service imports
