"""Runs the command as a user would."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

# Stated, so that plans do not depend on the machine that runs the tests.
MACHINE = {"disk": "5GB/s", "link": "25GB/s", "memory": "50GB/s", "tflops": 1}


@dataclass
class Result:
    code: int
    message: str
    rows: list | None
    report: dict | None

    @property
    def tokens(self):
        return [row["token_ids"] for row in self.rows]


@dataclass
class Runner:
    program: Path
    folder: Path
    device: str

    def command(self, *arguments, **options):
        command = [self.program, *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **options)

    def job_arguments(self, model, rows, settings):
        """Writes the rows: dicts, or bytes that stand as they are."""
        lines = [row if isinstance(row, bytes) else json.dumps(row).encode() for row in rows]
        (self.folder / "in.jsonl").write_bytes(b"\n".join(lines) + b"\n")
        arguments = ["run", "--model", str(model), "--input", "in.jsonl", "--output", "out.jsonl"]
        arguments += ["--report", "report.json", "--overwrite"]
        for key, value in {"device": self.device, "machine": MACHINE, **settings}.items():
            arguments += ["--set", f"{key.replace('__', '.')}={json.dumps(value)}"]
        return arguments

    def attempt(self, model, rows, **settings):
        """In the settings' names, __ stands for a dot."""
        done = self.command(*self.job_arguments(model, rows, settings))
        if done.returncode not in (0, 3):
            return Result(done.returncode, done.stderr, None, None)
        lines = (self.folder / "out.jsonl").read_bytes().splitlines()
        report = json.loads((self.folder / "report.json").read_text())
        return Result(done.returncode, done.stderr, [json.loads(line) for line in lines], report)

    def run(self, model, rows, **settings):
        result = self.attempt(model, rows, **settings)
        assert result.code == 0, (result.message, result.rows)
        return result

    def plan(self, model, rows, **settings):
        arguments = self.job_arguments(model, rows, settings)
        done = self.command("plan", "--json", *arguments[1:7], *arguments[10:])
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refusal(self, model, rows, code=1, **settings):
        """The one line with which the job is refused."""
        result = self.attempt(model, rows, **settings)
        assert result.code == code, result.message
        assert result.message.count("\n") == 1, result.message
        return result.message


def smallest_budget(message):
    return int(re.search(r"smallest that would do is (\d+)MiB", message)[1])
