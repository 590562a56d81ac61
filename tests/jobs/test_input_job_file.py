"""The job file, as people and their editors write it."""

import json

import pytest
from jobs import test_input

worded = test_input.worded


@pytest.fixture
def run(cpu, worded):
    def run(text):
        start = f"model: {worded}\ninput: '-'\noutput: '-'\ndevice: cpu\n"
        content = "\ufeff" + (start + text).replace("\n", "\r\n")
        (cpu.folder / "job.yaml").write_bytes(content.encode(errors="surrogateescape"))
        return cpu.command("run", "job.yaml", input="Hello\n")

    return run


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Generation:\n  Max-New-Tokens:\t3\n  logit_bias: {65: 100}\n", {"AAA"}),
        ("generation:\n  logit_bias:\n    53: 100\n  stop: 5\n", {""}),
        ("generation:\n  choices: [yes, no]\n", {"yes", "no"}),
        ("generation:\n  choices: [007]\nMEMORY: {host: 20GB}\n", {"007"}),
        ("generation:\n  choices: ['“a”']\nmemory: {host: 20 GiB}\n", {"“a”"}),
        ("generation:\n  choices: [1.10]\nmemory: {host: 20g}\nparallelism: Auto\n", {"1.10"}),
        ("generation: {num_beams: 2, early_stopping: never, max_new_tokens: 0}\n", {""}),
    ],
)
def test_values_mean_what_people_mean(run, text, expected):
    done = run(text)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["text"] in expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("generation:\n\tseed: 1\n", "line 6: YAML does not allow indenting with tabs"),
        ("generation:\n  stop: “END”\n", "line 6: “END” has curly quotes"),
        ("generation:\n\u00a0 seed: 1\n", "no-break space"),
        ("generation:\n  stop: ###\n", "line 6: stop has no value, since # starts a comment"),
        ("generation:\n  stop: 'caf\udce9'\n", "line 6: the text is not UTF-8"),
        ("memory:\n  host: 32\n", "line 6: memory.host is 32; expected a unit, as in 32GiB"),
        ("```\n", "in: ```"),
        ("Device: cpu\n", "line 5: device is given twice"),
        ("input_format: xml\n", "jsonl, json, csv, tsv, text"),
    ],
)
def test_what_would_be_misread_is_refused(run, text, words):
    done = run(text)
    assert done.returncode == 2 and words in done.stderr, done.stderr


@pytest.mark.parametrize(
    "setting",
    [
        *(f"weights.cache_dirs={it}" for it in ("false", "none", "[auto]", "a,b", "a b", "$TMP/a")),
        *("timeline=true", "timeline=off", "machine.disk=7Gb/s", "speculation.method=off"),
    ],
)
def test_a_value_that_would_be_misread_is_refused(cpu, setting):
    done = cpu.command("plan", "--model", "absent", "--set", setting)
    assert done.returncode == 2 and "expected" in done.stderr
