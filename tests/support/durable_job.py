"""A job that tests start, break and take up again."""

import json
import random
import resource
import subprocess
import time

import torch
from safetensors.torch import save_file
from support.runner import MACHINE

PATIENCE_SECONDS = 60


def write_model(folder, seed=0):
    """The same bits with any version of any library, since a saved journal names this model."""
    width, vocabulary = 16, 61
    config = {
        "model_type": "llama",
        "hidden_size": width,
        "intermediate_size": width,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
        "vocab_size": vocabulary,
        "max_position_embeddings": 4096,
        "eos_token_id": None,
    }
    layer = "model.layers.0."
    shapes = {"model.embed_tokens": (vocabulary, width), "lm_head": (vocabulary, width)}
    shapes |= {f"{layer}self_attn.{name}_proj": (width, width) for name in "qkvo"}
    shapes |= {f"{layer}mlp.{name}_proj": (width, width) for name in ("gate", "up", "down")}
    norms = ("model.norm", f"{layer}input_layernorm", f"{layer}post_attention_layernorm")
    tensors = {f"{name}.weight": torch.ones(width) for name in norms}
    generator = random.Random(seed)
    for name, (rows, columns) in shapes.items():
        values = [generator.random() - 0.5 for _ in range(rows * columns)]
        tensors[f"{name}.weight"] = torch.tensor(values).reshape(rows, columns)
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors")


KINDS = [
    {},
    {"temperature": 1.0},
    {"temperature": 1.0, "n": 3, "repetition_penalty": 1.2},
    {"num_beams": 3},
    {"penalty_alpha": 0.6, "top_k": 4},
]


def mixed_rows(count, most_tokens):
    """Greedy, sampled, several samples, beam and contrastive rows, in turn."""
    generator = random.Random(2)

    def below(limit):
        return int(generator.random() * limit)

    return [
        {
            "prompt_token_ids": [below(61) for _ in range(1 + below(20))],
            "max_new_tokens": 1 + below(most_tokens),
            **KINDS[number % len(KINDS)],
        }
        for number in range(count)
    ]


def limit_files_to(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


class DurableJob:
    def __init__(self, runner):
        self.runner = runner
        self.folder = runner.folder
        self.input = self.folder / "in.jsonl"
        self.output = self.folder / "out.jsonl"
        self.journal = self.folder / "out.jsonl.partial"
        self.receipt = self.folder / "out.jsonl.receipt"
        write_model(self.folder / "model")
        (self.folder / "job.yaml").write_text(
            "model: model\ninput: in.jsonl\noutput: out.jsonl\nreport: report.json\n"
            f"device: {runner.device}\ndtype: fp32\ngeneration: {{seed: 7}}\n"
            f"machine: {json.dumps(MACHINE)}\n"
        )

    def write(self, rows):
        lines = [row if isinstance(row, str) else json.dumps(row) for row in rows]
        self.input.write_text("".join(line + "\n" for line in lines))

    def run(self, *arguments, code=0, **options):
        """Returns what it said."""
        done = self.runner.command(
            "run", "job.yaml", *arguments, timeout=PATIENCE_SECONDS, **options
        )
        assert done.returncode == code, done.stderr
        return done.stderr

    def merge(self, *arguments, code=0):
        done = self.runner.command("merge", "out.jsonl", *arguments)
        assert done.returncode == code, done.stderr
        return done.stderr

    def unbroken(self, *arguments):
        """The output of a run that keeps no journal."""
        done = self.runner.command("run", "job.yaml", "--output", "-", *arguments)
        assert done.returncode in (0, 3), done.stderr
        return done.stdout

    def start(self, *arguments, **options):
        command = [self.runner.program, "run", "job.yaml", *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=self.folder, stderr=subprocess.PIPE, text=True, **options
        )

    def start_and_await(self, kind, *arguments, journal=None, **options):
        """Returns a process once its journal has such an entry. Saving at every pass slows it."""
        journal = journal or self.journal
        process = self.start("--save-every", 0, *arguments, **options)
        wait_until(lambda: journal.exists() and f'"{kind}":' in journal.read_text(), process)
        return process

    def kill_at(self, kind, *arguments, **options):
        process = self.start_and_await(kind, *arguments, **options)
        process.kill()
        process.communicate()
        assert process.returncode == -9

    def entries(self, kind):
        lines = self.journal.read_text().split("\n")[1:-1]
        return [entry for entry in map(json.loads, lines) if kind in entry]

    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    def files(self):
        """The output and all that goes with it."""
        return sorted(path.name for path in self.folder.glob("out*"))
