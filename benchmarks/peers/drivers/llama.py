"""llama.cpp's library on a mapped GGUF file, batched continuously as its server does it.

Unlike the server, this starts the longest rows first, and spends nothing on HTTP or samplers.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import llama_cpp
import numpy

from ..job import MIB, Job, Row
from . import Generate

VERSION = f"llama-cpp-python {llama_cpp.__version__}"
# The kernel's name for each instruction set, and llama.cpp's.
VECTOR_INSTRUCTIONS = {"avx2": "AVX2", "avx512f": "AVX512", "avx512_bf16": "AVX512_BF16"}


def check_vector_instructions() -> None:
    flags = Path("/proc/cpuinfo").read_text().split()
    built_with = llama_cpp.llama_print_system_info().decode()
    for flag, name in VECTOR_INSTRUCTIONS.items():
        if flag in flags and f" {name} = 1" not in built_with:
            raise SystemExit(f"this llama.cpp was built without {name}, which the CPU has")


@contextmanager
def locked(path: Path, size: int) -> Iterator[None]:
    """Keeps the start of the file in memory, as `vmtouch -l` would.

    The page cache evicts what the next pass needs first, so it saves no reads by itself.
    """
    pages = numpy.memmap(path, mode="r")[:size]
    if ctypes.CDLL(None).mlock(ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(len(pages))):
        raise SystemExit("mlock was refused; raise `ulimit -l`, or set lock=0")
    yield


@dataclass
class Slot:
    number: int
    cached: list[int] = field(default_factory=list)  # The tokens that the KV cache holds.
    pending: list[int] = field(default_factory=list)  # Empty when the slot is free.
    output: list[int] = field(default_factory=list)
    new_tokens: int = 0

    def shared_tokens(self, row: Row) -> int:
        return len(os.path.commonprefix([self.cached, row.prompt[:-1]]))


class Batcher:
    def __init__(self, context: Any, vocabulary: int, slots: int, pass_tokens: int) -> None:
        self.context = context
        self.memory = llama_cpp.llama_get_memory(context)
        self.vocabulary = vocabulary
        self.slots = [Slot(number) for number in range(slots)]
        self.pass_tokens = pass_tokens
        self.batch = llama_cpp.llama_batch_init(pass_tokens, 0, 1)

    def generate(self, rows: list[Row]) -> list[list[int]]:
        outputs: list[list[int]] = [[] for _ in rows]
        for row, output in sorted(zip(rows, outputs, strict=True), key=lambda p: -p[0].new_tokens):
            while all(slot.pending for slot in self.slots):
                self.run_pass()
            self.admit(row, output)
        while any(slot.pending for slot in self.slots):
            self.run_pass()
        for slot in self.slots:
            self.truncate(slot, 0)
        return outputs

    def admit(self, row: Row, output: list[int]) -> None:
        free = (slot for slot in self.slots if not slot.pending)
        slot = max(free, key=lambda slot: slot.shared_tokens(row))
        self.truncate(slot, slot.shared_tokens(row))
        slot.pending = row.prompt[len(slot.cached) :]
        slot.output = output
        slot.new_tokens = row.new_tokens

    def truncate(self, slot: Slot, tokens: int) -> None:
        llama_cpp.llama_memory_seq_rm(self.memory, slot.number, tokens, -1)
        del slot.cached[tokens:]

    def run_pass(self) -> None:
        """One sweep over the weights: rows that are decoding, then prompts in the room left."""
        batch = self.batch
        size = 0
        sampled: dict[int, Slot] = {}
        for slot in sorted(self.slots, key=lambda slot: not slot.output):
            while slot.pending and size < self.pass_tokens:
                batch.pos[size] = len(slot.cached)
                slot.cached.append(slot.pending.pop(0))
                batch.token[size] = slot.cached[-1]
                batch.n_seq_id[size] = 1
                batch.seq_id[size][0] = slot.number
                batch.logits[size] = not slot.pending
                if not slot.pending:
                    sampled[size] = slot
                size += 1
        batch.n_tokens = size
        if status := llama_cpp.llama_decode(self.context, batch):
            raise SystemExit(f"llama_decode returned {status}")
        for index, slot in sampled.items():
            logits = llama_cpp.llama_get_logits_ith(self.context, index)
            slot.output.append(int(numpy.ctypeslib.as_array(logits, [self.vocabulary]).argmax()))
            if len(slot.output) < slot.new_tokens:
                slot.pending = slot.output[-1:]


@contextmanager
def load(
    job: Job, slots: int, pass_tokens: int, flash_attention: int, lock: int, spare_mib: int
) -> Iterator[Generate]:
    """With `lock`, all of the budget but `spare_mib` keeps weights."""
    path = job.model / "model.gguf"
    llama_cpp.llama_backend_init()
    check_vector_instructions()
    loading = llama_cpp.llama_model_default_params()
    loading.load_mode = llama_cpp.LLAMA_LOAD_MODE_MMAP  # The only mode that can exceed memory.
    model = llama_cpp.llama_model_load_from_file(bytes(path), loading)
    if not model:
        raise SystemExit(f"llama.cpp could not load {job.model}")

    lengths = sorted(len(row.prompt) + row.new_tokens for row in job.rows())
    options = llama_cpp.llama_context_default_params()
    options.n_ctx = sum(lengths[-slots:])
    options.n_seq_max = options.n_outputs_max = slots
    options.n_batch = options.n_ubatch = pass_tokens
    options.n_threads = options.n_threads_batch = len(os.sched_getaffinity(0))
    options.flash_attn_type = flash_attention
    # With a cache per slot, rows of unequal length are split over several passes.
    options.kv_unified = True
    context = llama_cpp.llama_init_from_model(model, options)
    if not context:
        raise SystemExit("llama.cpp refused these options")
    vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
    with locked(path, max(job.budget_bytes - spare_mib * MIB, 0) if lock else 0):
        yield Batcher(context, vocabulary, slots, llama_cpp.llama_n_ubatch(context)).generate
