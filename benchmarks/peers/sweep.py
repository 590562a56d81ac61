"""Finds each engine's best setting in as few runs as it can, and keeps every run on disk."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from .job import Json


class Case(NamedTuple):
    workload: str
    budget_bytes: int
    engine: str


@dataclass(frozen=True)
class Outcome:
    """With neither a time nor an error, the run was abandoned as slower than the best."""

    seconds: float | None = None
    tokens: int = 0
    error: str = ""
    details: Json = field(default_factory=dict)


class Run(NamedTuple):
    case: Case
    setting: str
    outcome: Outcome


class Results:
    """Every run so far. `conditions` is all that they have in common."""

    def __init__(self, path: Path, conditions: Json) -> None:
        self.path = path
        self.conditions = conditions
        self.runs: list[Run] = []
        if not path.exists():
            return
        saved = json.loads(path.read_text())
        if saved["conditions"] != conditions:
            raise SystemExit(f"{path} has runs under {saved['conditions']}; give another --output")
        for run in saved["runs"]:
            self.runs.append(Run(Case(**run["case"]), run["setting"], Outcome(**run["outcome"])))

    def add(self, run: Run) -> None:
        self.runs.append(run)
        self.save()

    def forget(self, cases: list[Case]) -> None:
        self.runs = [run for run in self.runs if run.case not in cases]
        self.save()

    def save(self) -> None:
        runs = [
            {"case": case._asdict(), "setting": setting, "outcome": asdict(outcome)}
            for case, setting, outcome in self.runs
        ]
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps({"conditions": self.conditions, "runs": runs}, indent=1))
        partial.replace(self.path)

    def outcomes(self, case: Case) -> dict[str, list[Outcome]]:
        by_setting: dict[str, list[Outcome]] = {}
        for run in self.runs:
            if run.case == case:
                by_setting.setdefault(run.setting, []).append(run.outcome)
        return by_setting

    def best(self, case: Case) -> tuple[float, str] | None:
        """Seconds and setting. Only first runs compete, so that repeats give no extra chances."""
        firsts = [(runs[0].seconds, setting) for setting, runs in self.outcomes(case).items()]
        return min(((seconds, setting) for seconds, setting in firsts if seconds), default=None)


# Runs one setting, and abandons it after the given seconds, if any.
Measure = Callable[[Case, str, float | None], Outcome]


def sweep(results: Results, grid: dict[Case, list[str]], repeats: int, measure: Measure) -> None:
    for case, settings in grid.items():
        for setting in settings:
            if setting not in results.outcomes(case):
                best = results.best(case)
                results.add(Run(case, setting, measure(case, setting, best[0] if best else None)))
    # The engines take turns, so that a slow spell of the machine falls on all alike.
    for count in range(2, repeats + 1):
        for case in grid:
            best = results.best(case)
            if best and len(results.outcomes(case)[best[1]]) < count:
                results.add(Run(case, best[1], measure(case, best[1], None)))
