"""A sweep: each function in KERNELS is validated and ranked, and the report names the best for each shape.

python -m workbench compare examples/sweep.py --only triton_fused --shape 4096x4096 --shape 2048x896
"""

from functools import partial

from simple_triton import rms_norm  # files beside this one can be imported

KERNELS = {
    f"block{block}": partial(rms_norm, block=block, warps=warps) for block, warps in [(256, 1), (1024, 4), (4096, 8)]
}
