"""Times speculation against plain decoding, one row at a time, on real weights in equal memory."""

import argparse
from pathlib import Path

from runs import Json, Spillway, print_header, print_row

NOTICE = """The library on Mill Street will be closed from the third of March until the end of
April, while the roof is repaired and the heating is replaced. Books that fall due in that time may
be returned to the box beside the town hall, and no fines will be charged. The reading group will
meet on Tuesdays in the back room of the bakery, and the children's hour moves to the school
gymnasium. We are sorry for the trouble, and look forward to seeing you in May.""".replace(
    "\n", " "
)
CODE = """def total_price(items, tax_rate):
    total = 0
    for item in items:
        if item.quantity > 0 and not item.is_gift:
            total += item.quantity * item.unit_price
    if total > FREE_SHIPPING_LIMIT:
        return round(total * (1 + tax_rate), 2)
    return round((total + SHIPPING_FEE) * (1 + tax_rate), 2)"""

QUOTING = [
    f"Copy this notice word for word, but change Tuesdays to Fridays.\n\n{NOTICE}",
    f"Rename the variable total to amount, and give only the code.\n\n```python\n{CODE}\n```",
]
PROSE = [
    "Explain why the seasons change.",
    "Write a story about a lighthouse keeper who finds a letter.",
    "What should I think about before adopting a dog?",
    "Describe how bread was made in the Middle Ages.",
]


def ask(prompts: list[str], **options: object) -> list[Json]:
    common = {"max_new_tokens": 96, "seed": 1, **options}
    return [{"messages": [{"role": "user", "content": text}], **common} for text in prompts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--draft", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--set", nargs="+", default=["memory.host=1GiB"], metavar="KEY=VALUE")
    parser.add_argument("--spillway", type=Path, default=Path("build/bin/spillway"))
    arguments = parser.parse_args()
    spillway = Spillway(arguments.spillway, arguments.model)
    settings = dict(text.split("=", 1) for text in arguments.set)

    lookup = {"speculation.method": "lookup"}
    draft = {"speculation.method": "draft", "speculation.draft_model": arguments.draft}
    # At this temperature nothing can be guessed.
    noise = ask(PROSE[:1], temperature=100.0, top_k=0, ignore_eos=True)
    tasks = [
        ("Quoting", ask(QUOTING), [lookup]),
        ("Prose", ask(PROSE), [draft, lookup]),
        ("Noise", noise, [lookup]),
    ]

    def measure(rows: list[Json], method: Json) -> tuple[float, float]:
        reports = [spillway.run([row], settings | method) for row in rows]
        tokens, seconds, passes = (
            sum(report[key] for report in reports)
            for key in ("generated_tokens", "run_seconds", "passes")
        )
        return tokens / seconds, tokens / passes

    print_header("Task", "Method", "Tokens a second", "Plain", "Gain", "Tokens a pass")
    for name, rows, methods in tasks:
        plain, _ = measure(rows, {"speculation.method": "none"})
        for method in methods:
            rate, per_pass = measure(rows, method)
            figures = f"{rate:.1f}", f"{plain:.1f}", f"{rate / plain:.2f}×", f"{per_pass:.2f}"
            print_row(name, method["speculation.method"], *figures)


if __name__ == "__main__":
    main()
