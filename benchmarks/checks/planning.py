"""Holds the planner's forecasts against runs, and its choices against a sweep."""

import argparse
import random
import statistics
from pathlib import Path

from runs import Json, Spillway, print_header, print_row


def draw_rows(seed: int, most_tokens: int) -> list[Json]:
    """A job of random size and shape, which may share a prefix."""
    draw = random.Random(seed)
    prompt, answer = round(2 ** draw.uniform(2, 8.5)), round(2 ** draw.uniform(2, 5.5))
    spread = draw.choice([0, 0.4, 0.8])
    start = draw.choices(range(1000), k=draw.choice([0, 0, 100]))

    def near(median: int) -> int:
        return max(1, round(median * min(draw.lognormvariate(0, spread), 3)))

    return [
        {
            "prompt_token_ids": start + draw.choices(range(1000), k=near(prompt)),
            "max_new_tokens": near(answer),
            "ignore_eos": True,
        }
        for _ in range(max(1, round(most_tokens * draw.uniform(0.05, 1) / (prompt + answer))))
    ]


def sweep(spillway: Spillway, rows: list[Json], settings: Json, plan: Json) -> list[str]:
    """The planner's time against the best of its neighbours, each of which it completes."""
    tokens, cache = plan["batch"]["tokens"], plan["batch"]["kv_tokens"]
    others = [{"tuning.pass_tokens": round(tokens * f)} for f in (0.25, 0.5, 1.5, 2, 4)]
    others += [{"tuning.kv_tokens": round(cache * f)} for f in (0.5, 2)]
    others += [{"tuning.compress": not plan["compressed"]}]

    def seconds(tuning: Json) -> float:
        try:
            return float(spillway.run(rows, settings | tuning)["run_seconds"])
        except RuntimeError:  # It does not fit.
            return float("inf")

    best = min(others, key=seconds)
    # Run again, in turns, since the best of many runs is partly luck.
    pairs = [(seconds({}), seconds(best)) for _ in range(3)]
    own, other = (statistics.median(times) for times in zip(*pairs, strict=True))
    return [" ".join(f"{key}={value}" for key, value in best.items()), f"{own / other - 1:+.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 9), help="one job each")
    parser.add_argument("--tokens", type=int, default=4000, help="about the most in a job")
    parser.add_argument("--setting", default="memory.host", help="the budget to vary")
    parser.add_argument("--mebibytes", type=int, nargs=2, default=[300, 3000], help="its range")
    parser.add_argument("--sweep", action="store_true")
    parser.add_argument("--spillway", type=Path, default=Path("build/bin/spillway"))
    arguments = parser.parse_args()
    spillway = Spillway(arguments.spillway, arguments.model)

    titles = ["Seed", "Rows", "Tokens", "MiB", "Bottleneck", "Forecast", "Run", "Error"]
    print_header(*titles, *(["Best other", "Auto takes"] if arguments.sweep else []))
    for seed in arguments.seeds:
        rows = draw_rows(seed, arguments.tokens)
        least, most = arguments.mebibytes
        budget = round(least * (most / least) ** random.Random(-seed - 0.5).random())
        settings = {arguments.setting: f"{budget}MiB", "speculation.method": "none"}
        plan, run = spillway.plan(rows, settings), spillway.run(rows, settings)
        forecast, taken = plan["run_seconds"], run["run_seconds"]
        print_row(
            *(seed, len(rows), f"{run['prompt_tokens']} + {run['generated_tokens']}", budget),
            *(plan["bottleneck"], f"{forecast:.1f} s", f"{taken:.1f} s"),
            f"{forecast / taken - 1:+.0%}",
            *(sweep(spillway, rows, settings, plan) if arguments.sweep else []),
        )


if __name__ == "__main__":
    main()
