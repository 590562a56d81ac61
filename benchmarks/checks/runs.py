"""Runs the command on rows, as a user would."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]


@dataclass
class Spillway:
    program: Path
    model: str

    def plan(self, rows: list[Json], settings: Json) -> Json:
        return self._call(["plan"], rows, settings)

    def run(self, rows: list[Json], settings: Json) -> Json:
        return self._call(["run", "--output", "/dev/null"], rows, settings)

    def _call(self, command: list[str], rows: list[Json], settings: Json) -> Json:
        sets = [f"--set={key}={value}" for key, value in settings.items()]
        with tempfile.TemporaryDirectory() as folder:
            requests, report = Path(folder, "rows.jsonl"), Path(folder, "report.json")
            requests.write_text("".join(json.dumps(row) + "\n" for row in rows))
            files = ["--model", self.model, "--input", str(requests), "--report", str(report)]
            done = subprocess.run(
                [self.program, *command, *files, *sets], capture_output=True, text=True
            )
            if done.returncode != 0:
                raise RuntimeError(done.stderr)
            result: Json = json.loads(report.read_text())
            return result


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")
