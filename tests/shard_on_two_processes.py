"""Run by each of two processes. Sharded calls must give what one process gives alone."""

import copy
import sys

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_reduce
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module
from torch.testing import assert_close

from tests.test_library_routes import EVERY, KERNEL, leaves
from tests.tiny_models import tiny_model
from workbench import add_rms_norm, patch
from workbench.models.agreement import counting_launches


def refusal(function, *arguments):
    try:
        function(*arguments, kernel=KERNEL)
    except TypeError as error:
        return str(error)


def each_function_on_uneven_shards(mesh):
    for name in ("add_rms_norm", "layer_norm", "log_softmax", "cross_entropy"):
        function, x = EVERY[name].ours, torch.randn(2, 5, 8)
        whole = [x, *EVERY[name].others(x)]
        shards = [distribute_tensor(t, mesh, [Shard(1) if t.dim() > 1 else Replicate()]) for t in whole]
        results = []
        for given in (whole, shards):
            own = [t.requires_grad_(t.is_floating_point()) for t in given]
            y = function(*own, kernel=KERNEL)
            results.append([y, *torch.autograd.grad(y, [t for t in own if t.requires_grad], y.detach().cos())])
        assert_close([each.full_tensor() for each in results[1]], results[0])
    split = distribute_tensor(x.detach(), mesh, [Shard(2)])
    assert "split between processes" in refusal(EVERY["softmax"].ours, split)
    assert "DTensor beside a plain" in refusal(add_rms_norm, x, shards[0])


def results_of_collectives(mesh):
    values = leaves([torch.randn(4, 8), torch.randn(4, 8), torch.randn(8)])

    def results(wrap):
        outputs = add_rms_norm(values[0], *(wrap(t.detach()) for t in values[1:]), kernel=KERNEL)
        return [*outputs, *torch.autograd.grad(outputs, values[0], [wrap(t.detach()) for t in values[:2]])]

    assert_close(results(lambda t: all_reduce(t / 2, "sum", mesh)), results(lambda t: t))


def sequence_parallel(mesh):
    def step(norm):
        y = parallelize_module(norm, mesh, SequenceParallel())(x).to_local()
        return y, [each.full_tensor() for each in torch.autograd.grad(y.sin().sum(), list(norm.parameters()))]

    x = torch.randn(2, 3, 32) + dist.get_rank()
    for norm in (tiny_model("llama").model.norm, torch.nn.LayerNorm(32)):
        stock = step(copy.deepcopy(norm))
        with patch(norm, KERNEL), counting_launches() as counts:
            assert_close(step(norm), stock)
        assert counts.total() == (not isinstance(norm, torch.nn.LayerNorm))


def fully_sharded(mesh):
    def step(before, after):
        model, ids = tiny_model("llama"), torch.tensor([[5, 17, 42]]) + dist.get_rank()
        before(model)
        for part in (model.model.norm, *model.model.layers, model):
            fully_shard(part, mesh=mesh)
        after(model)
        with counting_launches() as counts:
            model(ids, labels=ids).loss.backward()
        return counts.total(), [each.grad.full_tensor() for each in model.parameters()]

    nothing, patched = (lambda _: None), (lambda model: patch(model, KERNEL))
    stock = step(nothing, nothing)[1]
    for order in ((patched, nothing), (nothing, patched)):
        assert_close(step(*order), (5, stock), rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}/store", rank=int(sys.argv[2]), world_size=2)
    for check in (each_function_on_uneven_shards, results_of_collectives, sequence_parallel, fully_sharded):
        torch.manual_seed(0)
        check(init_device_mesh("cpu", (2,)))
    dist.destroy_process_group()
