"""Shared prefixes, the order of rows, and memory that changes hands."""

import random

import pytest
from support.reference import assert_matches, logprobs, prompts_of
from support.tiny_models import VOCABULARY, random_rows


def rows_sharing(prefixes, each, prefix_tokens, **options):
    generator = random.Random(2)
    starts = prompts_of(random_rows([prefix_tokens] * prefixes))
    rows = [
        {"prompt_token_ids": start + generator.sample(range(VOCABULARY), own), **options}
        for start in starts
        for own in range(1, each + 1)
    ]
    generator.shuffle(rows)
    return [{"max_new_tokens": 3, "logprobs": True, **row} for row in rows]


@pytest.mark.parametrize("name", ["llama", "gpt2", "bloom", "gpt-neo"])
def test_shuffled_rows_compute_each_prefix_once_in_a_cache_that_holds_one(spillway, tiny, name):
    rows = rows_sharing(3, 3, 64)
    result = spillway.run(tiny[name], rows, tuning__kv_tokens=112)
    assert result.report["cached_prompt_tokens"] == 3 * 2 * 64
    assert_matches(tiny[name], prompts_of(rows), result.rows)


def test_searches_and_scores_beside_shared_prefixes(spillway, tiny):
    kinds = [{}, {"num_beams": 2}, {"penalty_alpha": 0.5, "top_k": 2}, {"prompt_logprobs": True}]
    kinds += [{"n": 2, "temperature": 1.0, "seed": 1}]
    rows = [row | kind for row, kind in zip(rows_sharing(1, 5, 32), kinds, strict=True)]
    result = spillway.run(tiny["llama"], rows)
    assert result.report["cached_prompt_tokens"] == 3 * 32
    assert result.tokens == [spillway.run(tiny["llama"], [row]).tokens[0] for row in rows]
    prompt = rows[3]["prompt_token_ids"]
    expected = logprobs(tiny["llama"], prompt[:1], prompt[1:])[range(len(prompt) - 1), prompt[1:]]
    assert result.rows[3]["prompt_logprobs"][1:] == pytest.approx(expected.tolist(), abs=2e-3)


@pytest.mark.parametrize("name", ["rope-dynamic", "rope-longrope", "t5"])
def test_keys_that_depend_on_the_rest_of_the_prompt_are_not_shared(cpu, tiny, name):
    [prompt] = prompts_of(random_rows([200]))
    rows = [{"prompt_token_ids": prompt[:n], "logprobs": True} for n in (200, 40, 100)]
    result = cpu.run(tiny[name], rows, generation__max_new_tokens=3)
    assert_matches(tiny[name], prompts_of(rows), result.rows)


def test_the_longest_row_starts_first_and_the_output_keeps_its_order(cpu, tiny):
    rows = random_rows([8] * 12, new_tokens=4) + random_rows([9], new_tokens=60)
    result = cpu.run(tiny["llama"], rows, tuning__pass_tokens=16, speculation__method="none")
    assert result.report["passes"] == 60
    assert_matches(tiny["llama"], prompts_of(rows), result.rows)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "search", [{}, {"penalty_alpha": 0.5, "top_k": 2}], ids=["plain", "states"]
)
def test_a_draining_job_hands_gpu_memory_to_the_weights(gpu, tiny, search):
    # The last row's blocks lie beyond those that are kept, so they must move.
    rows = random_rows([100] * 10, new_tokens=40, eos_token_id=list(range(VOCABULARY)))
    rows += random_rows([9], new_tokens=24, **search)
    settings = {"tuning": {"kv_tokens": 2000, "pass_tokens": 1100, "host_kv_layers": 0}}
    settings["speculation__method"] = "none"
    roomy = gpu.run(tiny["llama"], rows, **settings)
    budget = roomy.report["peak_device_bytes"][0] - roomy.report["weight_bytes"]["device"][0] // 2
    result = gpu.run(tiny["llama"], rows, memory__device=f"{budget}B", **settings)
    assert result.report["handed_over_bytes"] > 0
    assert result.tokens == roomy.tokens


def test_a_draining_job_hands_host_memory_to_the_weights(cpu, hub_folder):
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    rows = random_rows([3] * 60, new_tokens=200, eos_token_id=[5], logit_bias={"5": 100})
    rows += [{"prompt": "Once upon a time", "max_new_tokens": 30, "logprobs": True}]
    settings = {"tuning": {"kv_tokens": 1600, "pass_tokens": 256}, "speculation__method": "none"}
    settings["dtype"] = "fp32"
    result = cpu.run(folder, rows, memory__host="220MiB", **settings)
    assert result.report["handed_over_bytes"] > 50e6
    assert result.report["peak_host_bytes"] <= 220 * 2**20
    ours, theirs = result.rows[-1], cpu.run(folder, rows, **settings).rows[-1]
    assert ours["token_ids"] == theirs["token_ids"]
    assert ours["logprobs"] == pytest.approx(theirs["logprobs"], abs=2e-4)
