"""Weights that are kept compressed change no number."""

import pytest
import torch
from support.tiny_models import random_rows

ROWS = random_rows([3, 18], new_tokens=3)
# These have matrices that are wide enough to shrink.
MODELS = pytest.mark.parametrize(
    ("name", "dtype"),
    [("bloom-head-80", "bf16"), ("gpt-j-head-256", "fp16"), ("t5-head-256", "fp32")],
)


def kept_in_host_memory(spillway, model, **settings):
    """The plain run, and the compressed one."""
    settings["weights__placement"] = "host"
    return [spillway.run(model, ROWS, tuning__compress=on, **settings) for on in (False, True)]


@MODELS
def test_a_pack_is_kept_as_it_is_or_expanded(spillway, tiny, name, dtype):
    source = tiny[name, torch.bfloat16]
    assert spillway.command("pack", source, "pack").returncode == 0
    plain = spillway.run(
        source, ROWS, weights__placement="host", tuning__compress=False, dtype=dtype
    )
    expanded, compressed = kept_in_host_memory(spillway, "pack", dtype=dtype)
    assert compressed.rows == expanded.rows == plain.rows
    assert expanded.report["weight_bytes"] == plain.report["weight_bytes"]
    assert compressed.report["weight_bytes"]["host"] < plain.report["weight_bytes"]["host"]


@MODELS
def test_a_plain_checkpoint_is_compressed_as_it_is_loaded(spillway, tiny, name, dtype):
    plain, compressed = kept_in_host_memory(spillway, tiny[name, torch.bfloat16], dtype=dtype)
    assert compressed.rows == plain.rows
    assert compressed.report["weight_bytes"]["host"] < plain.report["weight_bytes"]["host"]
    assert compressed.report["weight_bytes"]["disk"] == 0


def test_real_weights_take_under_three_quarters(cpu, hub_folder):
    plain, compressed = kept_in_host_memory(cpu, hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct"))
    assert compressed.rows == plain.rows
    held = compressed.report["weight_bytes"]
    assert held["disk"] == 0
    assert held["host"] < 0.73 * plain.report["weight_bytes"]["host"]
