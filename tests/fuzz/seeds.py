"""seeds.py FOLDER: writes each fuzz target's first inputs, and words for it to try."""

import base64
import io
import json
import pickle
import re
import struct
import sys
import zipfile
from pathlib import Path

import safetensors.torch
import sentencepiece
import torch
from engine.text.tokenizer.harness import sample_texts
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from engine.text.template import test_language as language

ROOT = Path(__file__).parents[2]
SEPARATOR = b"\n@@@\n"  # As in harness.h.
TEXT = "<s> ab  aab's\n<a> é\u0301ﬁ 한 12,😀</s>"
CLASSES = ["", "GPT2", "GPTNeoX", "Qwen2", "Llama", "CodeLlama", "Gemma", "T5"]


def joined(*parts):
    def as_bytes(part):
        if isinstance(part, dict):
            part = json.dumps(part, ensure_ascii=False, separators=(",", ":"))
        return part.encode() if isinstance(part, str) else part

    return SEPARATOR.join(map(as_bytes, parts))


def dense_tensors():
    return {
        "a": torch.ones(2, 3),
        "half": torch.ones(1, 2, dtype=torch.float16),
        "scalar": torch.tensor(1, dtype=torch.bfloat16),
        "empty": torch.ones(0, 2),
        "ids": torch.arange(2),
    }


def safetensors_seeds():
    tensors = dense_tensors()
    for chosen in [tensors, *({name: tensors[name]} for name in tensors)]:
        content = safetensors.torch.save(chosen, {"format": "pt"})
        end = 8 + int.from_bytes(content[:8], "little")
        yield content
        yield joined(content[8:end], content[end:])

    def entry(dtype, shape, first, end):
        return {"dtype": dtype, "shape": shape, "data_offsets": [first, end]}

    layout = {"encoding": "bf16_slabs", "shape": [64, 20], "transposed": True}
    metadata = {"format": "spillway", "version": "1", "aliases": '{"b":"a"}'}
    header = {
        "__metadata__": metadata | {"encoded": json.dumps({"a": layout})},
        "a": entry("U8", [2, 2048], 0, 4096),
        "spillway.checksums": entry("U32", [2], 4096, 4104),
    }
    yield joined(header, "a page", "pack")


def torch_file_seeds():
    base, marked = torch.ones(3, 2), torch.ones(2)
    marked.note = 1
    for state in [
        dense_tensors(),
        torch.nn.Linear(1, 2).state_dict(),
        {"t": base.T, "row": base[1], "wide": base[:1].expand(9, 2)},
        {"p": torch.nn.Parameter(base), "m": marked, "u": torch.ones(1, dtype=torch.uint16)},
        {"w": base, "plain": [1.5, None, -(2**40), 2**70, b"x", {1}, torch.Size([2])]},
    ]:
        for zipped, protocol in [(False, 2), (True, 2), (True, pickle.HIGHEST_PROTOCOL)]:
            file = io.BytesIO()
            torch.save(state, file, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
            yield file.getvalue()
            if zipped:
                yield zipfile.ZipFile(file).read("archive/data.pkl")


def sentencepiece_model(**options):
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT, *sample_texts(2)]),
        model_writer=file,
        normalization_rule_name="identity",
        hard_vocab_limit=False,
        user_defined_symbols=["<a>"],
        minloglevel=2,
        num_threads=1,
        **options,
    )
    return ModelProto.FromString(file.getvalue())


def character_map():
    """Turns "b" into "é": a root, its child at 256 ^ "b", and that child's value at 1."""
    units = [0] * 512
    child = 256 ^ ord("b")
    units[0] = 256 << 10
    units[child] = (child ^ 1) << 10 | 1 << 8 | ord("b")
    units[1] = 1 << 31
    return struct.pack("<513I", 4 * len(units), *units) + "é\0".encode()


def token(content, **fields):
    flags = dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized", "special"], False)
    return {"content": content} | flags | fields


def tokenizer_configs():
    options = {
        "bos_token": "<s>",
        "eos_token": token("</s>", __type="AddedToken"),
        "additional_special_tokens": ["<a>"],
        "extra_ids": 2,
        "add_bos_token": True,
        "add_eos_token": True,
        "add_prefix_space": True,
        "legacy": False,
        "split_special_tokens": False,
        "clean_up_tokenization_spaces": True,
    }
    listed = {"added_tokens_decoder": {"1": token("<s>", special=True), "40": token("aa")}}
    for name in CLASSES:
        config = options | {"tokenizer_class": name and f"{name}Tokenizer"}
        yield from (config, config | listed)


def sentencepiece_seeds():
    unigram, mapped = (sentencepiece_model(vocab_size=80) for _ in range(2))
    mapped.normalizer_spec.precompiled_charsmap = character_map()
    bpe = sentencepiece_model(model_type="bpe", vocab_size=80)
    with_bytes = sentencepiece_model(model_type="bpe", vocab_size=340, byte_fallback=True)
    for model in (unigram, mapped, bpe, with_bytes):
        for config in ["", *tokenizer_configs()]:
            yield joined(TEXT, model.SerializeToString(), config)


def step(kind, **fields):
    return {"type": kind} | fields


def pipelines():
    metaspace = step("Metaspace", replacement="▁", prepend_scheme="first", split=True)
    byte_level = step("ByteLevel", add_prefix_space=True, use_regex=True)
    replace = step("Replace", pattern={"String": " "}, content="▁")
    blob = base64.b64encode(character_map()).decode()
    yield {}
    yield {"normalizer": step("NFKC"), "pre_tokenizer": byte_level, "decoder": byte_level}
    yield {
        "normalizer": step("Precompiled", precompiled_charsmap=blob),
        "pre_tokenizer": metaspace,
        "decoder": metaspace,
    }
    normalizers = [step("Strip", strip_left=True, strip_right=True), step("Prepend", prepend="▁")]
    decoders = [step("ByteFallback"), step("Fuse"), step("Strip", content="a", start=1, stop=1)]
    yield {
        "normalizer": step("Sequence", normalizers=[step("NFD"), *normalizers, replace]),
        "decoder": step("Sequence", decoders=[replace, *decoders]),
        "post_processor": step(
            "TemplateProcessing",
            single=[{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
            special_tokens={"<s>": {"ids": [1]}},
        ),
    }
    others = [step("Digits", individual_digits=True), step("Punctuation"), step("WhitespaceSplit")]
    for behavior, expression in [
        ("Removed", r"\s+(?!\S)"),
        ("Isolated", r"(?i:'s)|\p{L}{1,2}"),
        ("MergedWithPrevious", r"(?<=a)b*(?=\X)"),
        ("MergedWithNext", r"(a)\1b|\x{e9}|\xC3\xA9"),
        ("Contiguous", r"[^\x00-a]|\b"),
    ]:
        pattern = {"Regex": expression}
        split = step("Split", pattern=pattern, behavior=behavior, invert=False)
        yield {"pre_tokenizer": step("Sequence", pretokenizers=[split, *others])}
        yield dict.fromkeys(["normalizer", "decoder"], replace | {"pattern": pattern})


def tokenizer_json_seeds():
    pieces = "<unk> <s> </s> a b ▁ Ġ ab aab ▁ab é Ã © <0xC3> <0xA9> <0x0A>".split()  # noqa: SIM905
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    merges = ["a b", "a ab", "▁ ab"]
    bpe = step("BPE", vocab=vocabulary, merges=[merge.split() for merge in merges])
    bpe |= {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True, "ignore_merges": False}
    scores = [[piece, -1.5] for piece in pieces]
    unigram = step("Unigram", vocab=scores, unk_id=0, byte_fallback=True)
    added = [
        token("<s>", id=1, special=True, rstrip=True),
        token("<a>", id=16, lstrip=True, single_word=True, normalized=True),
    ]
    older_files = [{"unk_token": token("<unk>")}, {"<a>": 16}, {"model_type": "gpt2"}]
    for model in (bpe, unigram):
        file = {"model": model, "added_tokens": added}
        for pipeline in pipelines():
            yield joined(TEXT, file | pipeline)
        for config in tokenizer_configs():
            yield joined(TEXT, file, config, *older_files)
    yield joined(TEXT, "", "", *older_files, vocabulary, "\n".join(["#version: 0.2", *merges]))


def chat_template_seeds():
    row = {"messages": [{"role": "user", "content": "Hi"}], "tools": None}
    expressions = [f"{{{{ {line} }}}}" for line in language.EXPRESSIONS]
    refused = [source for source, _ in language.FAULTS + language.UNSUPPORTED]
    for source in expressions + language.STATEMENTS + refused:
        used = {name: value for name, value in language.VARIABLES.items() if name in source}
        yield joined(row | {"variables": used}, source)
    named = [{"name": name, "template": "{{ tools }}"} for name in ("default", "tool_use")]
    for templates in (named, "{{ bos_token }}", {"default": "{{ messages }}"}):
        yield joined(row | {"tools": [{"name": "f"}]}, "", {"chat_template": templates})


def dictionary(sources):
    """The short string literals of a parser, and numbers at the edges of their types."""
    words = {str(2**bits - less) for bits in (31, 32, 62, 63) for less in (0, 1)} | {"1e308"}
    for path in ROOT.glob(sources):
        words.update(re.findall(r'"([^\s"\\]{1,40})"', path.read_text()))
    return "".join(f'"{word}"\n' for word in sorted(words) if word.isascii())


TARGETS = {
    "chat_template": (chat_template_seeds, "engine/text/template/*.cpp"),
    "safetensors": (safetensors_seeds, "io/[sp]a*.cpp"),
    "sentencepiece": (sentencepiece_seeds, "engine/text/tokenizer/*.cpp"),
    "tokenizer_json": (tokenizer_json_seeds, "engine/text/tokenizer/*.cpp"),
    "torch_file": (torch_file_seeds, "io/torch/*.cpp"),
}

if __name__ == "__main__":
    for target, (seeds, sources) in TARGETS.items():
        folder = Path(sys.argv[1], target)
        (folder / "corpus").mkdir(parents=True, exist_ok=True)
        (folder / "words").write_text(dictionary(sources))
        for number, seed in enumerate(seeds()):
            (folder / "corpus" / f"seed-{number}").write_bytes(seed)
