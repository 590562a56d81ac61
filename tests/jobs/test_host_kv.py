"""Layers whose KV cache is in host memory, beside a GPU."""

import pytest
from support.reference import assert_matches, prompts_of
from support.tiny_models import VOCABULARY, random_rows

pytestmark = pytest.mark.gpu
ALL = 99
METHODS = ["gpu", "cpu"]


def on_host(layers, attention):
    return {"tuning__host_kv_layers": layers, "tuning__host_attention": attention}


@pytest.mark.parametrize(
    ("name", "layers", "attention"),
    [
        ("llama", 1, "gpu"),
        ("llama", ALL, "cpu"),
        ("gpt-neo", ALL, "gpu"),
        ("gpt-neo", 2, "cpu"),
        ("bloom", 1, "cpu"),
        ("t5", 2, "gpu"),
        ("long-t5-global-4", ALL, "gpu"),
    ],
)
def test_answers_are_those_of_transformers(gpu, tiny, name, layers, attention):
    rows = random_rows([1, 15, 30], new_tokens=3)
    result = gpu.run(tiny[name], rows, **on_host(layers, attention))
    assert_matches(tiny[name], prompts_of(rows), result.rows)


@pytest.mark.parametrize("attention", METHODS)
def test_branches_that_share_blocks(cpu, gpu, tiny, attention):
    def tokens(result):
        return [[answer["token_ids"] for answer in row["outputs"]] for row in result.rows]

    rows = random_rows([18], new_tokens=3, n=2, num_beams=2)
    rows += random_rows([5], new_tokens=3, n=2, temperature=1.0, seed=1)
    result = gpu.run(tiny["llama"], rows, **on_host(ALL, attention))
    assert tokens(result) == tokens(cpu.run(tiny["llama"], rows))


def test_the_gpu_holds_less(gpu, tiny):
    # The row is planned for at its longest, and ends with its first token.
    rows = random_rows([2], new_tokens=1000, eos_token_id=list(range(VOCABULARY)))
    plain, streamed, beside = (
        gpu.run(tiny["gpt-neo"], rows, **on_host(*choice)).report["peak_device_bytes"][0]
        for choice in [(0, "gpu"), (ALL, "gpu"), (ALL, "cpu")]
    )
    layer_bytes = 1008 * 2 * 60 * 4
    assert plain - streamed == pytest.approx(layer_bytes, rel=0.01)
    assert plain - beside > 1.9 * layer_bytes


def test_the_cpu_does_not_attend_for_an_encoder_decoder(gpu, tiny):
    assert "tuning.host_attention" in gpu.refusal(tiny["t5"], random_rows([3]), **on_host(1, "cpu"))
