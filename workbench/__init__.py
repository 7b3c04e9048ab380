"""RMSNorm in CUDA and in Triton, and a bench that says whether a kernel is right and whether it is faster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.nn.functional import add_rms_norm, rms_norm
    from workbench.nn.module import RMSNorm
    from workbench.nn.patching import patch

__all__ = ["RMSNorm", "add_rms_norm", "patch", "rms_norm"]

_MODULES = {"RMSNorm": "module", "add_rms_norm": "functional", "patch": "patching", "rms_norm": "functional"}


def __getattr__(name: str) -> Any:
    """Imports the library on first use, so that `--help` and the reports need not wait for torch."""
    if name not in _MODULES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"workbench.nn.{_MODULES[name]}"), name)
    return globals()[name]
