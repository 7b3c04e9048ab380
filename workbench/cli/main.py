"""Runs a command, and turns its failures into one line and an exit status."""

import shlex
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from workbench import errors
from workbench.cli.parser import make_parser

_INTERRUPTED = 130


def _joined(arguments: list[str]) -> list[str]:
    """argparse would take the value of `--nvcc-flag -O2` for an option."""
    words = iter(arguments)
    return [f"{word}={next(words, '')}" if word == "--nvcc-flag" else word for word in words]


def _run(arguments: list[str]) -> int:
    parser, commands = make_parser()
    if not arguments or arguments[0] not in commands:
        parser.parse_args(arguments)  # prints the help, or raises
    name = arguments[0]
    # Files may stand between options, which argparse allows only on a parser that has no subcommands.
    own = commands[name]
    options = (own.parse_args if "--" in arguments else own.parse_intermixed_args)(_joined(arguments[1:]))
    options.command, options.command_line = name, f"python -m workbench {shlex.join(arguments)}"
    status: int = import_module(f"workbench.cli.{'compare' if name == 'validate' else name}").run(options)
    return status


def _fail(message: object, status: int) -> int:
    print(f"error: {' '.join(str(message).split())}", file=sys.stderr)
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except errors.UsageError as error:
        return _fail(error, errors.BAD_USAGE)
    except errors.BuildFailure as error:
        print(error, file=sys.stderr)
        return errors.KERNEL_FAILED
    except (errors.EnvironmentFailure, OSError) as error:
        return _fail(error, errors.ENVIRONMENT_FAILED)
    except ModuleNotFoundError as error:
        return _fail(f"{error}; `python -m workbench doctor` says how to get it", errors.ENVIRONMENT_FAILED)
    except KeyboardInterrupt:
        return _fail("interrupted; finished cases are kept, and --resume does the rest", _INTERRUPTED)
