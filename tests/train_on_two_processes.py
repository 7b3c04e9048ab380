"""Started twice by test_patch.py: trains a stock and a patched model, and saves each process's weights."""

import sys

import torch
from accelerate import Accelerator

import workbench
from tests.tiny_models import tiny_model

accelerator, weights = Accelerator(cpu=True), []
for kernel in (None, "triton_fused"):
    model = tiny_model("llama", device="cpu").train()
    if kernel:
        workbench.patch(model, kernel)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    for step in range(2):
        ids = torch.arange(3)[None] + 10 * accelerator.process_index + step
        optimizer.zero_grad()
        accelerator.backward(model(ids, labels=ids).loss)
        optimizer.step()
    weights.append(accelerator.unwrap_model(model).state_dict())
torch.save(weights, f"{sys.argv[1]}/{accelerator.process_index}-of-{accelerator.num_processes}.pt")
