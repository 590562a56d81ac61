"""What the peers that are built on torch and transformers share."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from ..job import Job
from . import Generate, in_static_batches


def limit_gpu_memory(job: Job) -> None:
    if job.device == "cuda":
        total_bytes = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(job.budget_bytes / total_bytes, 1.0))


def empty_model(job: Job) -> Any:
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(job.model))


def layer_parameters(model: Any) -> int:
    return sum(weight.numel() for weight in model.get_decoder().layers[0].parameters())


def generate_with(model: Any, job: Job, batch: int, kv_on_host: int) -> Generate:
    padding = -1
    model.generation_config.eos_token_id = None

    def generate(prompts: list[list[int]], new_tokens: int) -> Any:
        tokens = torch.tensor(prompts, device=job.device)
        return model.generate(
            input_ids=tokens.clamp(min=0),
            attention_mask=(tokens != padding).long(),
            max_new_tokens=new_tokens,
            do_sample=False,
            cache_implementation="offloaded" if kv_on_host else None,
        ).tolist()

    return in_static_batches(batch, padding, generate)
