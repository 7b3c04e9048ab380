"""The public kernels that `--peers` enters."""

from workbench.kernels.kernel import Function
from workbench.kernels.public import refusing
from workbench.kernels.softmax import pytorch
from workbench.torch_internals import compile_for_each_shape


def _liger() -> Function:
    from liger_kernel.transformers.functional import liger_softmax

    return refusing(liger_softmax, "exceeds the recommended")


LOADERS = {"torch_compile": lambda: compile_for_each_shape(pytorch.softmax), "liger": _liger}
