"""Guesses save passes, and change no token."""

import pytest
import torch
from support import tiny_models
from support.reference import assert_matches, mean_errors, prompts_of
from support.tiny_models import random_rows

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# So slow a disk leaves most of the compute idle.
IDLE = {"weights__placement": "disk", "machine__disk": "100MB/s"}
NONE = {"speculation__method": "none"}
OPTIONS = [
    {},
    {"temperature": 0.8, "seed": 5},
    {"repetition_penalty": 1.3, "no_repeat_ngram_size": 3, "top_logprobs": 2},
    {"eos_token_id": list(range(0, 500, 9)), "min_new_tokens": 5},
    {"num_beams": 2},
]


def assert_same_answers(result, plain):
    assert result.tokens == plain.tokens
    for ours, theirs in zip(result.rows, plain.rows, strict=True):
        assert ours["logprobs"] == pytest.approx(theirs["logprobs"], abs=2e-4)
        assert ours["finish_reason"] == theirs["finish_reason"]


def blurred(name, folder, noise):
    """The same model with noise in its weights, so that it is right only now and then."""
    model = tiny_models.build(name)
    for parameter in model.parameters():
        parameter.data += noise * parameter.std() * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("name", ["llama", "bloom", "gpt-neo", "rope-dynamic", "t5-v1.1"])
def test_lookup_gives_transformers_tokens(spillway, tiny, name):
    # With few tokens to choose from, a row repeats itself, but not for long.
    bias = {"logit_bias": {str(token): 100 for token in (3, 4)}}
    kinds = [{}, {"temperature": 8.0, "seed": 5}]
    rows = [random_rows([55], 20, **bias, **options)[0] for options in kinds]
    result = spillway.run(tiny[name], rows, **IDLE)
    assert 0 < result.report["right_guesses"] < result.report["guessed_tokens"]
    assert_same_answers(result, spillway.run(tiny[name], rows, **NONE))
    assert_matches(tiny[name], prompts_of(rows), result.rows, greedy=False)


@pytest.mark.parametrize("rows_at_once", [1, 5])
def test_a_draft_that_is_often_wrong_changes_nothing(spillway, tiny, tmp_path, rows_at_once):
    draft = blurred("llama", tmp_path / "draft", 0.05)
    rows = [random_rows([14], 20, **options)[0] for options in OPTIONS[:rows_at_once]]
    settings = {"speculation": {"method": "draft", "draft_model": draft}, **IDLE}
    result = spillway.run(tiny["llama"], rows, **settings)
    assert 8 <= result.report["right_guesses"] < result.report["guessed_tokens"]
    assert_same_answers(result, spillway.run(tiny["llama"], rows, **NONE))
    assert_matches(tiny["llama"], prompts_of(rows[:1]), result.rows[:1])


@pytest.mark.gpu
@pytest.mark.parametrize("attention", ["gpu", "cpu"])
def test_guesses_and_shared_prefixes_with_the_cache_in_host_memory(gpu, tiny, tmp_path, attention):
    draft = blurred("llama", tmp_path / "draft", 0.05)
    start = prompts_of(random_rows([33]))[0]
    rows = [{"prompt_token_ids": [*start, n], "max_tokens": 8, "logprobs": True} for n in range(2)]
    tuning = {"host_kv_layers": 2, "host_attention": attention}
    result = gpu.run(tiny["llama"], rows, speculation__draft_model=draft, tuning=tuning, **IDLE)
    assert result.report["right_guesses"] > 0
    assert result.report["cached_prompt_tokens"] == 32
    assert_matches(tiny["llama"], prompts_of(rows), result.rows)


@pytest.mark.parametrize("attention", ["gpu", "cpu"])
@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_all_of_it_together_rounds_no_more_than_transformers(
    spillway, tiny, name, dtype, attention
):
    folder = tiny["llama", dtype]
    start = prompts_of(random_rows([33]))[0]
    rows = [{"prompt_token_ids": [*start, n], "max_tokens": 16, "logprobs": True} for n in range(3)]
    tuning = {"host_kv_layers": 1, "host_attention": attention}
    settings = {"speculation__draft_model": str(folder), "dtype": name, **IDLE}
    result = spillway.run(folder, rows, tuning=tuning, **settings)
    assert result.report["right_guesses"] > 20
    assert result.report["cached_prompt_tokens"] == 64
    ours, theirs = mean_errors(folder, prompts_of(rows), result.rows, dtype)
    assert ours <= theirs


def test_a_sampled_row_agrees_with_a_perfect_draft(cpu, tiny):
    rows = random_rows([9], 41, temperature=1.0, seed=2)
    result = cpu.run(tiny["llama"], rows, speculation__draft_model=str(tiny["llama"]), **IDLE)
    assert result.report["right_guesses"] >= 30
    assert_same_answers(result, cpu.run(tiny["llama"], rows, **NONE))


def test_a_useless_draft_is_dropped(cpu, tiny):
    rows = random_rows([9], 60)
    result = cpu.run(tiny["llama"], rows, speculation__draft_model=str(tiny["gpt2"]), **IDLE)
    assert "the draft model is seldom right" in result.message
    assert_matches(tiny["llama"], prompts_of(rows), result.rows)


def test_nothing_is_guessed_while_compute_is_busy(cpu, tiny):
    rows = random_rows([9] * 4, 12, logit_bias={"3": 50})
    draft = str(tiny["llama"])
    result = cpu.run(tiny["llama"], rows, speculation__draft_model=draft, machine__tflops=1e-4)
    assert result.report["guessed_tokens"] == 0
    assert "leaves little compute idle" in result.message


def test_a_real_model_that_quotes_its_prompt_and_stops_inside_a_guess(cpu, hub_folder):
    text = "The harbour froze in January, so the ferry stayed in port and the mail went by sledge."
    rows = [{"prompt": f"{text}\n{text}\nThe harbour", "stop": "mail", "logprobs": True}]
    result = cpu.run(hub_folder(SMOLLM2), rows, dtype="fp32", **IDLE)
    assert result.rows[0]["text"] == text[len("The harbour") : text.index("mail")]
    assert result.report["passes"] <= 6
    assert_same_answers(result, cpu.run(hub_folder(SMOLLM2), rows, dtype="fp32", **NONE))


def test_drafts_that_cannot_serve_are_refused(cpu, tiny, hub_folder):
    def refusal(model, **speculation):
        return cpu.refusal(model, random_rows([3]), code=2, speculation=speculation)

    assert "must name a model" in refusal(tiny["llama"], method="draft")
    assert "same tokenizer" in refusal(tiny["llama"], draft_model=hub_folder(SMOLLM2))
    assert "decoder-only" in refusal(tiny["t5"], draft_model=str(tiny["t5"]))
