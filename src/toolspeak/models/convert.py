"""Converts a checkpoint of dense Granite 4 or of SmolLM2 to an 8-bit GGUF, with no need for PyTorch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

_Tensors = Iterator[tuple[str, NDArray[np.float32]]]


def convert(config_file: Path, tokenizer: Path, weights: Path, template: str, target: Path) -> None:
    config = json.loads(config_file.read_bytes())
    is_granite = config["model_type"] != "llama"
    writer = gguf.GGUFWriter(target, "granite" if is_granite else "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    if is_granite:
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    writer.add_tokenizer_pre("dbrx" if is_granite else "smollm")
    _add_vocabulary(writer, json.loads(tokenizer.read_bytes()), config)
    writer.add_chat_template(template)
    for name, tensor in _as_llama_cpp_wants(_tensors(weights), config):
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor)
        else:
            eight_bit = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quants.quantize(tensor, eight_bit), raw_dtype=eight_bit)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _as_llama_cpp_wants(tensors: _Tensors, config: dict[str, Any]) -> _Tensors:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    for source_name, tensor in tensors:
        if ".shared_mlp." in source_name:
            # The checkpoint stacks the gate matrix and the up matrix in one tensor.
            parts = ("gate", "up") if ".input_linear." in source_name else ("down",)
            for part, rows in zip(parts, np.split(tensor, len(parts)), strict=True):
                yield f"blk.{source_name.split('.')[2]}.ffn_{part}.weight", rows
            continue
        name = names.get_name(source_name, try_suffixes=(".weight",))
        assert name, source_name
        if rotated_heads := heads.get(name.split(".")[-2]):
            # Transformers rotates the two halves of a head against each other; llama.cpp rotates neighbours.
            tensor = tensor.reshape(rotated_heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        yield name, tensor


def _add_vocabulary(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    types = dict.fromkeys(sorted(ids, key=ids.get), gguf.TokenType.NORMAL)
    for token in tokenizer["added_tokens"]:
        is_control = token["special"] or token["content"].startswith("<|")
        types[token["content"]] = gguf.TokenType.CONTROL if is_control else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(list(types))
    writer.add_token_types(list(types.values()))
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(path: Path) -> _Tensors:
    """Read a safetensors file, which holds the length of a JSON index, then the index, and then the data."""
    data = np.memmap(path, dtype=np.uint8, mode="r")
    index_end = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, entry in json.loads(data[8:index_end].tobytes()).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", entry
            start, end = (index_end + offset for offset in entry["data_offsets"])
            upper_halves = np.frombuffer(data[start:end].data, dtype="<u2").astype(np.uint32)
            yield name, (upper_halves << 16).view(np.float32).reshape(entry["shape"])
