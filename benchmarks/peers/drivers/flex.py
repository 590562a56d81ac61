"""FlexGen, which runs only OPT, in fp16, on a GPU. The KV cache is in host memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from flexgen.flex_opt import OptLM, Policy
from flexgen.opt_config import OptConfig
from flexgen.utils import ExecutionEnv
from transformers import AutoConfig

from ..job import Job
from . import Generate, in_static_batches
from .torch_model import limit_gpu_memory

VERSION = version("flexgen")


def opt_config(job: Job) -> OptConfig:
    config = AutoConfig.from_pretrained(job.model)
    return OptConfig(
        name="opt",
        num_hidden_layers=config.num_hidden_layers,
        max_seq_len=config.max_position_embeddings,
        hidden_size=config.hidden_size,
        input_dim=config.hidden_size,
        n_head=config.num_attention_heads,
        ffn_embed_dim=config.ffn_dim,
        vocab_size=config.vocab_size,
    )


@contextmanager
def load(
    job: Job, batch: int, batches: int, gpu_weight_percent: int, cpu_attention: int
) -> Iterator[Generate]:
    """Each layer that is fetched serves `batches` batches of `batch` rows.

    With `cpu_attention` and several batches, FlexGen 0.1.8 loads the next batch's KV cache over
    the one in use. Its tokens are then wrong, but the work is the same.
    """
    limit_gpu_memory(job)
    policy = Policy(
        gpu_batch_size=batch,
        num_gpu_batches=batches,
        w_gpu_percent=gpu_weight_percent,
        w_cpu_percent=0 if job.offloads_to_disk() else 100 - gpu_weight_percent,
        cache_gpu_percent=0,
        cache_cpu_percent=100,
        act_gpu_percent=0,
        act_cpu_percent=100,
        overlap=True,
        sep_layer=True,
        pin_weight=True,
        cpu_cache_compute=bool(cpu_attention),
        attn_sparsity=1.0,
        compress_weight=False,
        comp_weight_config=None,
        compress_cache=False,
        comp_cache_config=None,
    )
    environment = ExecutionEnv.create(str(job.scratch))
    try:
        model = OptLM(opt_config(job), environment, str(job.model), policy)

        def generate(prompts: list[list[int]], new_tokens: int) -> Any:
            # FlexGen takes only whole batches, but a last block can have fewer of them.
            filled = prompts + [prompts[0]] * (-len(prompts) % batch)
            model.num_gpu_batches = len(filled) // batch
            model.policy = replace(policy, num_gpu_batches=model.num_gpu_batches)
            for layer in model.layers:
                layer.policy = model.policy
            return model.generate(filled, new_tokens)[: len(prompts)].tolist()

        yield in_static_batches(batch * batches, model.config.pad_token_id, generate)
    finally:
        environment.close_copy_threads()
