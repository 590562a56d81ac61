"""transformers' generate(), with the layers that do not fit offloaded by accelerate."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import accelerate
from transformers import AutoModelForCausalLM

from ..job import MIB, Job
from . import Generate
from .torch_model import empty_model, generate_with, layer_parameters, limit_gpu_memory

VERSION = accelerate.__version__
M_MMAP_THRESHOLD = -3  # From glibc's malloc.h.


def device_map(job: Job, spare_mib: int) -> dict[str, str | int]:
    """Keeps the embedding and the head, and as many layers as leave `spare_mib` of the budget."""
    model = empty_model(job)
    layers = model.get_decoder().layers
    size = model.dtype.itemsize
    excess_bytes = model.num_parameters() * size + spare_mib * MIB - job.budget_bytes
    layer_bytes = layer_parameters(model) * size
    near: str | int = "cpu" if job.device == "cpu" else 0
    far = "disk" if job.device == "cpu" or job.offloads_to_disk() else "cpu"

    names = {module: name for name, module in model.named_modules()}
    others = [model.get_output_embeddings(), *model.get_decoder().children()]
    places = {names[module]: near for module in others if module is not layers}
    for index, layer in enumerate(layers):
        places[names[layer]] = far if index * layer_bytes < excess_bytes else near
    return places


@contextmanager
def load(
    job: Job, batch: int, spare_mib: int, lock: int, trim: int, kv_on_host: int
) -> Iterator[Generate]:
    limit_gpu_memory(job)
    if trim:  # Otherwise the heap keeps hundreds of MiB of freed tensors.
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, MIB)
    model = AutoModelForCausalLM.from_pretrained(
        job.model, device_map=device_map(job, spare_mib), offload_folder=job.scratch
    )
    # Weights that stay are views of the mapped file, which streaming would push out of memory.
    # Copies save those reads, but leave less room for the batch.
    for weight in model.parameters():
        if lock and weight.is_cpu:
            weight.data = weight.data.clone()
    yield generate_with(model, job, batch, kv_on_host)
