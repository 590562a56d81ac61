"""weights.cache_dirs."""

import json
import os
import shutil

import pytest
import torch
from jobs.test_pack import compressible  # noqa: F401
from safetensors.torch import load_file, save_file
from support.durable_job import DurableJob
from support.runner import smallest_budget
from support.tiny_models import random_rows

ROWS = random_rows([3, 20], new_tokens=3)
DISKS = {"weights__cache_dirs": ["a", "b"]}


def stripes(runner):
    return sorted(runner.folder.glob("[ab]/*/*.stripe"))


def was_staged(result):
    return "staging the weights" in result.message


@pytest.fixture
def source(tiny, tmp_path):
    """A model that the test may change, and that is longer than a stripe."""
    return shutil.copytree(tiny["neox", torch.bfloat16], tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "stored", "dtype", "most_share"),
    [
        ("gpt2-64", torch.float32, "bf16", 0.45),
        ("llama-tied-biased", torch.float32, "fp16", 0.5),
        ("t5-64", torch.bfloat16, "fp32", 0.9),
    ],
)
def test_a_copy_gives_the_same_rows(spillway, compressible, name, stored, dtype, most_share):  # noqa: F811
    rows = ROWS[:1] if spillway.device == "cuda" else ROWS
    settings = {"dtype": dtype, "weights__placement": "disk"}
    plain = spillway.run(compressible[name, stored], rows, **settings)
    staged = spillway.run(compressible[name, stored], rows, **settings, **DISKS)
    assert was_staged(staged) and staged.rows == plain.rows
    sizes = [result.report["weight_bytes"]["disk"] for result in (staged, plain)]
    assert sizes[0] <= most_share * sizes[1]


def test_a_real_model_is_striped_evenly_within_the_smallest_budget(cpu, hub_folder):
    model = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    rows = random_rows([3], new_tokens=1)
    budget = smallest_budget(cpu.refusal(model, rows, memory__host="1MiB")) + 8
    staged = cpu.run(model, rows, memory__host=f"{budget}MiB", **DISKS)
    assert staged.report["peak_host_bytes"] <= budget * 2**20
    assert staged.rows == cpu.run(model, rows).rows
    first, second = (stripe.stat().st_size for stripe in stripes(cpu))
    assert abs(first - second) <= 2**20
    for stripe in stripes(cpu):
        stripe.unlink()


def test_a_copy_is_made_once_for_each_type(cpu, tiny):
    made = [
        was_staged(cpu.run(tiny["llama"], ROWS, dtype=dtype, weights__cache_dirs=disks))
        for disks in (["a", "b"], ["b", "a", "./a/"])
        for dtype in ("bf16", "fp16", "fp32")
    ]
    assert made == [True] * 3 + [False] * 3


def test_a_pack_is_staged_too(cpu, source):
    assert cpu.command("pack", source, "pack").returncode == 0
    assert cpu.run("pack", ROWS, **DISKS).rows == cpu.run(source, ROWS).rows


def test_a_source_that_changes_in_secret_gets_a_new_copy_in_place_of_the_old(cpu, source):
    before = cpu.run(source, ROWS, **DISKS)
    path = source / "model.safetensors"
    status, tensors = path.stat(), load_file(path)
    tensors["gpt_neox.layers.0.attention.dense.weight"][50:60] = 1  # Where no sample is taken.
    save_file(tensors, path, {"format": "pt"})
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cpu.run(source, ROWS, **DISKS).rows == cpu.run(source, ROWS).rows != before.rows
    assert len(stripes(cpu)) == 2


def test_only_copies_whose_source_has_gone_are_cleared(cpu, tiny, source):
    cpu.run(source, ROWS, **DISKS)
    orphans = stripes(cpu)
    cpu.run(tiny["llama"], ROWS, **DISKS)
    own = [cpu.folder / "a/copy-1.stripe", orphans[0].with_name("notes.txt")]
    for path in own:
        path.write_text("the user's")
    shutil.rmtree(source)
    cpu.run(tiny["gpt2"], ROWS, **DISKS)
    assert len(stripes(cpu)) == 4 and not any(path.exists() for path in orphans)
    assert all(path.read_text() == "the user's" for path in own)
    assert not was_staged(cpu.run(tiny["llama"], ROWS, **DISKS))


def overwrite_middle(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"damage")


@pytest.mark.parametrize(
    ("damage", "placement"),
    [
        (overwrite_middle, "device"),
        (overwrite_middle, "disk"),
        (os.unlink, "auto"),
        (lambda path: os.truncate(path, 4096), "auto"),
    ],
)
def test_a_damaged_copy_is_made_again(cpu, source, damage, placement):
    expected = cpu.run(source, ROWS, **DISKS).rows
    sound = stripes(cpu)[0].read_bytes()
    damage(stripes(cpu)[0])
    assert cpu.run(source, ROWS, weights__placement=placement, **DISKS).rows == expected
    assert stripes(cpu)[0].read_bytes() == sound


def test_a_copy_that_is_cut_short_during_a_job_is_made_again(cpu):
    job = DurableJob(cpu)
    job.write([{"prompt_token_ids": [n], "max_new_tokens": 100} for n in range(8)])
    settings = ["--set=weights={cache_dirs: [a], placement: disk}", "--set=tuning.kv_tokens=1"]
    process = job.start_and_await("state", *settings)
    os.truncate(stripes(cpu)[0], 8192)
    assert "made again" in process.communicate()[1] and process.returncode == 0
    assert job.output.read_text() == job.unbroken(*settings)


def test_a_job_is_the_same_with_and_without_a_copy(cpu, tiny):
    cpu.run(tiny["llama"], ROWS, dtype="bf16", **DISKS)
    arguments = cpu.job_arguments(tiny["llama"], ROWS, {"dtype": "bf16"})
    arguments.remove("--overwrite")
    assert "already complete" in cpu.command(*arguments).stderr


def test_a_file_is_no_cache_dir(cpu, tiny):
    assert "cannot create" in cpu.refusal(tiny["llama"], ROWS, weights__cache_dirs=["in.jsonl"])


def test_the_doctor_says_when_staging_would_pay_and_stages_nothing(cpu, tiny, source):
    def examine(model, *settings):
        options = [word for setting in ("device=cpu", *settings) for word in ("--set", setting)]
        done = cpu.command("doctor", "--json", "--model", model, *options)
        return {finding["check"]: finding for finding in json.loads(done.stdout)["checks"]}

    assert "staging" not in examine(tiny["llama"])
    assert "fp32 but computed in fp16" in examine(tiny["llama"], "dtype=fp16")["staging"]["detail"]
    assert "not compressed" in examine(source)["staging"]["detail"]

    found = examine(source, "weights.cache_dirs=[a, b]")
    assert "first run" in found["staging"]["detail"] and not (cpu.folder / "a").exists()
    cpu.run(source, ROWS, **DISKS)
    assert examine(source, "weights.cache_dirs=[a, b]")["staging"]["detail"] == "the copy is there"
    assert examine(source, "weights.cache_dirs=[in.jsonl]")["cache_dirs"]["status"] == "failure"
