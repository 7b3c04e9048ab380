"""Makes Triton's autotuners take each of their configurations in turn. On another day, any of them could win."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from workbench.overrides import overridden

PASSED_OVER = (CompileTimeAssertionFailure, OutOfResources, PTXASError)  # an autotuner drops a configuration for these
_run = Autotuner.run


@dataclass
class Tuning:
    most: int = 0  # configurations of any one autotuner that ran
    taken: list[str] = field(default_factory=list)


@contextmanager
def configuration(index: int | None) -> Iterator[Tuning]:
    """Within the block each autotuner takes this one of those that it would try. With None it chooses as usual."""
    tuning = Tuning()

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
        tuning.most = max(tuning.most, len(configs))
        if index is None:
            return _run(tuner, *args, **kwargs)
        chosen = configs[index % len(configs)]
        settings = ", ".join(
            f"{name}={value}" for name, value in (chosen.kwargs | {"num_warps": chosen.num_warps}).items()
        )
        tuning.taken.append(f"{tuner.base_fn.__name__}({settings})")
        with overridden(tuner, "configs", [chosen]):
            return _run(tuner, *args, **kwargs)

    with overridden(Autotuner, "run", run):
        yield tuning
