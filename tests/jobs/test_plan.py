"""`spillway plan`, and what the planner makes of a machine."""

import json

import pytest
from support.reference import prompts_of
from support.tiny_models import random_rows

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_BYTES = 269_030_016
TIGHT = {"memory__host": "160MiB", "speculation__method": "none"}


def mixed_rows():
    lengths = [4, 6, 9, 14, 20, 30, 45, 70] * 3
    rows = random_rows([20] * len(lengths), ignore_eos=True)
    return [row | {"max_new_tokens": n} for row, n in zip(rows, lengths, strict=True)]


def test_the_plan_is_what_the_run_does(cpu, tiny):
    settings = {"weights__placement": "disk", "speculation__method": "none"}
    plan = cpu.plan(tiny["llama"], mixed_rows(), **settings)
    assert not (cpu.folder / "out.jsonl").exists()
    report = cpu.run(tiny["llama"], mixed_rows(), **settings).report
    for key in ("requests", "prompt_tokens", "batch", "weight_bytes", "device", "dtype"):
        assert plan[key] == report[key]
    assert plan["passes"] == pytest.approx(report["passes"], rel=0.1)


def shared_rows():
    [start] = prompts_of(random_rows([1500]))
    return [{"prompt_token_ids": [*start, n], "max_new_tokens": 8} for n in range(200)]


@pytest.mark.parametrize(
    ("name", "rows", "most_passes"),
    [
        ("llama", shared_rows(), 60),
        ("llama", random_rows([2] * 3000, 2) + random_rows([2], 500), 510),
        (
            "rope-dynamic",
            [{"prompt_token_ids": [7] * n, "max_tokens": 4} for n in range(100, 160)],
            200,
        ),
    ],
    ids=["shared", "one long row", "not shareable"],
)
def test_passes_are_forecast_for_uneven_jobs(cpu, tiny, name, rows, most_passes):
    settings = {"weights__placement": "disk", "speculation__method": "none"}
    settings |= {"tuning__pass_tokens": 256, "memory__host": "60MiB"}
    report = cpu.run(tiny[name], rows, **settings).report
    assert report["passes"] <= most_passes
    assert cpu.plan(tiny[name], rows, **settings)["passes"] == pytest.approx(
        report["passes"], rel=0.2
    )


def test_times_follow_from_the_stated_rates(cpu, hub_folder):
    def plan(rows, **settings):
        return cpu.plan(hub_folder(SMOLLM2), rows, **settings)

    reading = plan(random_rows([4], 100, ignore_eos=True), weights__placement="disk")
    assert reading["bottleneck"] == "disk"
    assert reading["run_seconds"] == pytest.approx(100 * SMOLLM2_BYTES / 5e9, rel=0.02)

    computing = plan(random_rows([14] * 5000, 1), machine__tflops=0.01)
    assert computing["bottleneck"] == "compute"
    head = 49_152 * 576
    operations = 2 * 5000 * (14 * (SMOLLM2_BYTES / 2 - head) + head)
    assert computing["run_seconds"] == pytest.approx(operations / 1e10, rel=0.05)


def test_a_slow_disk_gets_compression_and_more_memory_is_priced(cpu, hub_folder):
    slow = cpu.plan(hub_folder(SMOLLM2), mixed_rows(), machine__disk="200MB/s", **TIGHT)
    assert (slow["bottleneck"], slow["compressed"]) == ("disk", True)
    assert slow["more_memory"][0]["bytes"] == 320 * 2**20
    assert slow["more_memory"][0]["run_seconds"] < slow["run_seconds"] / 4
    assert any("cache_dirs" in sentence for sentence in slow["advice"])

    fast = cpu.plan(hub_folder(SMOLLM2), mixed_rows(), machine__tflops=0.01, **TIGHT)
    assert (fast["bottleneck"], fast["compressed"], fast["more_memory"]) == ("compute", False, [])


def test_a_large_job_gives_memory_to_the_cache_and_a_small_one_to_weights(cpu, hub_folder):
    def plan(rows):
        rows = random_rows([100] * rows, 100, ignore_eos=True)
        return cpu.plan(hub_folder(SMOLLM2), rows, machine__disk="200MB/s", **TIGHT)

    small, large = plan(1), plan(2000)
    assert small["weight_bytes"]["host"] > 10 * small["kv_bytes"]["host"]
    assert large["kv_bytes"]["host"] > large["weight_bytes"]["host"]


@pytest.mark.gpu
def test_a_cramped_gpu_spills_its_cache_only_where_that_pays(gpu, hub_folder):
    def plan(**machine):
        rows = random_rows([200] * 500, 200, ignore_eos=True)
        machine = {"disk": "100MB/s", "link": "50GB/s", "memory": "2TB/s", "tflops": 500} | machine
        settings = {"memory__device": "60MiB", "tuning__host_attention": "gpu"}
        return gpu.plan(
            hub_folder(SMOLLM2),
            rows,
            machine=machine,
            dtype="fp16",
            **settings,
            weights__placement="disk",
        )

    assert plan()["kv_bytes"]["host"] > 0
    assert plan(tflops=1e-4)["kv_bytes"]["host"] == 0


def test_the_machine_is_measured_once(cpu, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("SPILLWAY_CACHE", str(tmp_path / "cache"))

    def rates(*flags):
        done = cpu.command("plan", "--json", "--model", tiny["llama"], "--set=device=cpu", *flags)
        assert "the job has no input" in done.stderr
        return json.loads(done.stdout)["rates"]

    # Nothing is kept while other programs hold the CPU.
    for _ in range(20):
        first = rates()
        if records := list(tmp_path.glob("cache/machines/*")):
            break
    else:
        pytest.skip("the machine stayed busy")
    assert rates() == first != rates("--measure")
    [record] = records
    record.write_text('{"cut short": [')
    assert rates()["operations_per_second"] > 0


def test_the_summary_and_the_refusals(cpu, tiny):
    command = ["plan", "--model", tiny["llama"], "--set", "device=cpu"]
    titles = [line.split()[0] for line in cpu.command(*command).stdout.splitlines()]
    assert {"Weights", "KV", "Passes", "Time", "With"} <= set(titles)
    assert "smallest that would do" in cpu.command(*command, "--set", "memory.host=2MiB").stderr
    assert "as in 7GB/s" in cpu.command(*command, "--set", "machine.disk=7").stderr
    assert cpu.command("plan").returncode == 2
