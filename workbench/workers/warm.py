"""Importing this does ahead of time what each worker would otherwise spend seconds on. None of it starts CUDA."""

import torch
import torch._dynamo  # the meta device needs it
from triton.runtime.cache import triton_key

from workbench.emulating.interpreter import interpreted

triton_key()  # a checksum of the whole compiler
torch.empty(1, device="meta").sign()
with interpreted():  # which checks itself once
    pass
