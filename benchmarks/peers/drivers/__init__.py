"""One module per peer, each with a VERSION and a context `load(job, **options)` for a Generate."""

from collections.abc import Callable

from ..job import Row

# Greedy tokens for each row, in the rows' order. End tokens are ignored.
Generate = Callable[[list[Row]], list[list[int]]]


def in_static_batches(
    size: int, padding: int, generate: Callable[[list[list[int]], int], list[list[int]]]
) -> Generate:
    """Adapts an engine that takes prompts of one length, and adds as many tokens to each.

    Rows that end together are batched together, which saves passes over the weights.
    """

    def generate_rows(rows: list[Row]) -> list[list[int]]:
        lengths = [(row.new_tokens, len(row.prompt)) for row in rows]
        order = sorted(range(len(rows)), key=lengths.__getitem__, reverse=True)
        outputs: list[list[int]] = [[] for _ in rows]
        for start in range(0, len(rows), size):
            batch = {index: rows[index] for index in order[start : start + size]}
            width = max(len(row.prompt) for row in batch.values())
            prompts = [[padding] * (width - len(row.prompt)) + row.prompt for row in batch.values()]
            sequences = generate(prompts, max(row.new_tokens for row in batch.values()))
            for (index, row), sequence in zip(batch.items(), sequences, strict=True):
                outputs[index] = sequence[width : width + row.new_tokens]
        return outputs

    return generate_rows
