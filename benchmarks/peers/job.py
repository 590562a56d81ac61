"""What one timed run is given."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
MIB = 1 << 20
GIB = 1 << 30


class RunFailed(Exception):
    """One engine did not run. The comparison records why, and goes on."""


@dataclass(frozen=True)
class Row:
    prompt: list[int]
    new_tokens: int


@dataclass(frozen=True)
class Job:
    model: Path  # A folder, in the engine's own format.
    input: Path  # Spillway's request rows.
    workload: str  # Their name, if they are a whole workload.
    scratch: Path  # An empty folder on the model's disk.
    device: str
    budget_bytes: int  # Of the device's memory, which on the CPU is the host's.
    host_bytes: int

    def rows(self) -> list[Row]:
        rows = map(json.loads, self.input.read_text().splitlines())
        return [Row(row["prompt_token_ids"], row["max_new_tokens"]) for row in rows]

    def model_files(self) -> list[Path]:
        return [path for path in self.model.rglob("*") if path.is_file()]

    def offloads_to_disk(self) -> bool:
        return sum(path.stat().st_size for path in self.model_files()) > self.host_bytes
