"""transformers' generate(), with the weights streamed by DeepSpeed's ZeRO stage 3."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import deepspeed
import torch
from transformers import AutoModelForCausalLM
from transformers.integrations import HfDeepSpeedConfig

from ..job import MIB, Job, Json
from . import Generate
from .torch_model import empty_model, generate_with, layer_parameters, limit_gpu_memory

VERSION = deepspeed.__version__


def zero_config(job: Job, prefetch_layers: int) -> Json:
    model = empty_model(job)
    layer = layer_parameters(model)
    offload: Json = {"device": "cpu", "pin_memory": True}
    if job.offloads_to_disk():
        offload |= {
            "device": "nvme",
            "nvme_path": str(job.scratch),
            # Each buffer holds one tensor, and a layer has at most seven large ones.
            "buffer_size": max(weight.numel() for weight in model.parameters()),
            "buffer_count": 7 * prefetch_layers + 2,
        }
    return {
        "train_batch_size": 1,
        "bf16": {"enabled": True},
        "aio": {"block_size": 16 * MIB, "queue_depth": 64, "intra_op_parallelism": 8},
        "zero_optimization": {
            "stage": 3,
            "offload_param": offload,
            "stage3_prefetch_bucket_size": prefetch_layers * layer,
            "stage3_max_live_parameters": (prefetch_layers + 1) * layer,
            "stage3_param_persistence_threshold": 4 * model.config.hidden_size,
        },
    }


@contextmanager
def load(job: Job, batch: int, prefetch_layers: int, kv_on_host: int) -> Iterator[Generate]:
    limit_gpu_memory(job)
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group(
        "nccl" if job.device == "cuda" else "gloo",
        init_method=(job.scratch / "rendezvous").as_uri(),
        rank=0,
        world_size=1,
    )
    # While this object lives, from_pretrained builds under zero.Init.
    zero = HfDeepSpeedConfig(zero_config(job, prefetch_layers))
    model = AutoModelForCausalLM.from_pretrained(job.model)
    engine = deepspeed.initialize(model=model, config=zero.config)[0]
    yield generate_with(engine.module.eval(), job, batch, kv_on_host)
    torch.distributed.destroy_process_group()
