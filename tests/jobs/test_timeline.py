"""The timeline shows reads, copies and compute, and never replaces another file."""

import json
import signal

import pytest
from support.durable_job import DurableJob, limit_files_to, mixed_rows, wait_until
from support.tiny_models import random_rows


def read_tracks(path):
    """Each track's spans as (start, end, name), in nanoseconds and in order. They must nest."""
    events = json.loads(path.read_text())["traceEvents"]
    rows = {event["tid"]: event for event in events if event["name"] == "thread_name"}
    tracks = {}
    for number, row in rows.items():
        spans = sorted(
            (round(event["ts"] * 1000), round((event["ts"] + event["dur"]) * 1000), event["name"])
            for event in events
            if event["ph"] == "X" and event["tid"] == number
        )
        open_ends = []
        for start, end, _ in spans:
            open_ends = [later for later in open_ends if later > start]
            assert all(end < later for later in open_ends)
            open_ends.append(end)
        tracks.setdefault(row["args"]["name"], []).extend(spans)
    return tracks


@pytest.fixture
def job(cpu):
    job = DurableJob(cpu)
    job.write(mixed_rows(4, 5))
    return job


def test_a_streamed_weight_is_read_sent_awaited_and_used(spillway, tiny):
    rows = random_rows([5], new_tokens=3)
    settings = {"weights__placement": "disk"}
    traced = spillway.run(tiny["llama"], rows, timeline="timeline.json", **settings)
    assert traced.rows == spillway.run(tiny["llama"], rows, **settings).rows

    tracks = read_tracks(spillway.folder / "timeline.json")

    def spans(track, name):
        return [span for span in tracks[track] if span[2] == name]

    uses = spans("compute", "weight 1")
    waits = spans("compute", "wait for weight 1")
    assert len(uses) == len(waits) > 0
    assert len(uses) % traced.report["passes"] == 0
    assert len(spans("disk", "read weight 1")) >= len(uses)
    if spillway.device == "cuda":
        assert len(spans("link", "send weight 1")) >= len(uses)
    products = spans("compute", "Matmul")
    for wait, use in zip(waits, uses, strict=True):
        assert wait[1] < use[0]
        assert sum(use[0] < start < use[1] for start, _, _ in products) == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_it_is_whole_after_a_signal(job, ending):
    job.write(mixed_rows(2000, 500))
    path = job.folder / "timeline.json"
    process = job.start("--set", "timeline=timeline.json")
    wait_until(lambda: path.exists() and path.stat().st_size > 1000, process)
    process.send_signal(ending)
    process.communicate()
    assert process.returncode != 0
    assert read_tracks(path)["compute"]


def test_a_full_disk_ends_the_timeline_and_not_the_job(job):
    job.write([{"prompt_token_ids": [1], "max_new_tokens": 200}])
    said = job.run("--set", "timeline=timeline.json", **limit_files_to(100_000))
    assert "cannot write the timeline" in said
    assert read_tracks(job.folder / "timeline.json")["compute"]


def test_each_shard_has_its_own_and_replaces_it(job):
    for shard in ("0/2", "1/2", "1/2"):
        job.run("--shard", shard, "--overwrite", "--set", "timeline=new/timeline.json")
    paths = sorted((job.folder / "new").iterdir())
    assert [path.name for path in paths] == [f"timeline.json.shard-{n}-of-2" for n in (0, 1)]
    assert all(read_tracks(path)["compute"] for path in paths)


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("in.jsonl", "would replace the job's input"),
        ("job.yaml", "would replace the job's own file"),
        ("out.jsonl", "would replace the job's output"),
        ("out.jsonl.partial", "would replace the job's output"),
        ("report.json", "would replace the job's report"),
        ("model/model.safetensors", "is no timeline"),
        ("model", "must be a file"),
    ],
)
def test_it_replaces_nothing_else(job, path, reason):
    assert reason in job.run("--overwrite", "--set", f"timeline={path}", code=2)
