"""The public kernels that `--peers` enters."""

from workbench.kernels.kernel import Function
from workbench.kernels.layer_norm import pytorch
from workbench.kernels.public import refusing
from workbench.torch_internals import compile_for_each_shape


def _liger() -> Function:
    from liger_kernel.transformers.functional import liger_layer_norm

    return refusing(liger_layer_norm, "exceeds the recommended")


def _cudnn() -> Function:
    from workbench.kernels.layer_norm.cudnn_graphs import layer_norm

    return refusing(layer_norm, "NotSupported", "NOT_SUPPORTED")


LOADERS = {"torch_compile": lambda: compile_for_each_shape(pytorch.layer_norm), "liger": _liger, "cudnn": _cudnn}
