"""Run by each of two processes. Under ZeRO a patched model must give the stock model's losses."""

import sys

import deepspeed
import torch

from tests.tiny_models import tiny_model
from workbench import patch
from workbench.models.agreement import counting_launches

STEPS = 4


def train(stage, before, after):
    model, losses = tiny_model("llama"), []
    before(model)
    zero = {"stage": stage, "stage3_param_persistence_threshold": 0}
    engine, *_ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(model.parameters(), 1e-2),
        config={"train_micro_batch_size_per_gpu": 1, "zero_optimization": zero},
    )
    after(model)
    ids = torch.tensor([[5, 17, 42, 9]]) + engine.global_rank
    with counting_launches() as counts:
        for _ in range(STEPS):
            engine.backward(loss := engine(ids, labels=ids).loss)
            engine.step()
            losses.append(loss.detach())
    return counts.total(), losses


if __name__ == "__main__":
    deepspeed.init_distributed("gloo", init_method=f"file://{sys.argv[1]}/store", rank=int(sys.argv[2]), world_size=2)
    nothing, patched = (lambda _: None), (lambda model: patch(model, "cuda_fused"))
    for stage in (2, 3):
        stock = train(stage, nothing, nothing)[1]
        for order in ((patched, nothing), (nothing, patched)):
            torch.testing.assert_close(train(stage, *order), (5 * STEPS, stock))
