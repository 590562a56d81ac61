"""Writes Spillway's random weights in a peer's format.

Usage: python -m peers.convert MODEL OUT --format gguf|numpy
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy
import torch
from safetensors.torch import load_file

from .job import Json


def write_gguf(config: Json, tensors: dict[str, Any], folder: Path) -> None:
    """bf16 for llama.cpp, with no vocabulary."""
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    # In the order of a pass, so that the kernel's read-ahead fetches what is needed next.
    order = ["input_layernorm", "q_", "k_", "v_", "o_", "post_attention", "gate_", "up_", "down_"]

    def place(source: str) -> tuple[int, int]:
        if ".layers." not in source:
            return -1, 0
        return int(source.split(".")[2]), [f".{part}" in source for part in order].index(True)

    for source in sorted(tensors, key=place):
        tensor = tensors[source]
        name = names.get_name(source, try_suffixes=[".weight"])
        if source.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring pairs, and transformers the two halves of a head.
            tensor = tensor.unflatten(0, (-1, 2, half_head)).transpose(1, 2).flatten(0, 2)
        if tensor.dim() == 1:
            writer.add_tensor(name, tensor.float().numpy())
        else:
            bits = tensor.view(torch.int16).numpy()
            writer.add_tensor(name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_numpy(config: Json, tensors: dict[str, Any], folder: Path) -> None:
    """One fp16 file a tensor, for FlexGen."""
    (folder / "opt-np").mkdir()
    for source, tensor in tensors.items():
        name = source.removeprefix("model.").replace("decoder.final_", "decoder.")
        with (folder / "opt-np" / name).open("wb") as file:
            numpy.save(file, tensor.half().numpy())


def main() -> None:
    formats = {"gguf": ("llama", write_gguf), "numpy": ("opt", write_numpy)}
    parser = argparse.ArgumentParser()
    parser.add_argument("model", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--format", choices=formats, required=True)
    arguments = parser.parse_args()

    family, write = formats[arguments.format]
    config = json.loads((arguments.model / "config.json").read_text())
    if config["model_type"] != family:
        raise SystemExit(f"this peer needs a shape of the {family} family; see --shape")
    with tempfile.TemporaryDirectory(dir=arguments.out.parent) as temporary:
        folder = Path(temporary) / "model"
        folder.mkdir()
        shutil.copy(arguments.model / "config.json", folder)
        write(config, load_file(arguments.model / "model.safetensors"), folder)
        folder.rename(arguments.out)


if __name__ == "__main__":
    main()
