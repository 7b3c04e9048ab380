"""Opens the patched norms in a pickle of version 0.1.0, each of which was of a subclass of the stock norm."""

from typing import Any

from workbench.nn.patching import set_kernel


def _blank(stock: Any) -> object:
    def restore(module: Any, state: dict[str, Any]) -> None:
        module.__class__ = stock
        stock.__setstate__(module, state)
        set_kernel(module, state["workbench_kernel"])

    return object.__new__(type(stock.__name__, (stock,), {"__setstate__": restore}))
