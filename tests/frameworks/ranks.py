"""What each rank of test_programs.py runs: a training step under DDP and under FSDP2."""

import copy
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from xkern.torch import convert_model

device = os.environ["TEST_DEVICE"]
dist.init_process_group(dist.get_default_backend_for_device(device))
rank, ranks = dist.get_rank(), dist.get_world_size()
mesh = init_device_mesh(device, (ranks,))


def gradients(model, x):
    model.zero_grad()
    model(x).float().square().mean().backward()
    return [each.grad for each in model.parameters()]


def mean_gradients(model, batches):
    of_ranks = [gradients(model, x) for x in batches]
    return [torch.stack(each).float().mean(0) for each in zip(*of_ranks, strict=True)]


for fp8 in (None, "training"):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(200, 131), nn.GELU(), nn.Linear(131, 40)).to(device)
    convert_model(model, fp8=fp8)
    batches = torch.randn(ranks, 70, 200).to(device, torch.bfloat16)
    alone = copy.deepcopy(model).bfloat16()
    mean = mean_gradients(alone, batches)

    replicated = nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
    for _ in range(2):  # DDP rebuilds its buckets after the first step.
        torch.testing.assert_close(
            gradients(replicated, batches[rank]), [each.bfloat16() for each in mean]
        )

    whole = copy.deepcopy(model.state_dict())
    policy = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32)
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh, mp_policy=policy)
    torch.testing.assert_close(
        [each.full_tensor() for each in gradients(model, batches[rank])], mean
    )
    model.load_state_dict(model.state_dict())
    gathered = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    torch.testing.assert_close(gathered, dict(whole))

# A frozen FP8 layer after one that trains. Its weight is not sent: gloo has no FP8.
model = nn.Sequential(nn.Linear(200, 131), nn.Linear(131, 40, bias=False))
convert_model(model.to(device, torch.bfloat16), fp8="inference", skip="0")
mean = [each.bfloat16() for each in mean_gradients(model, batches)]
replicated = nn.parallel.DistributedDataParallel(model, init_sync=False, broadcast_buffers=False)
torch.testing.assert_close(gradients(replicated, batches[rank]), mean)

dist.barrier()
print(f"rank {rank} agrees", flush=True)
# The wrappers keep gloo's threads alive, and one that is still busy aborts Python's own shutdown.
os._exit(0)
