"""Tiny GGUF models with a real family's markers and template, for running real engines without real weights."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import gguf
import numpy as np

from toolspeak.formats import FORMATS

KIMI = FORMATS["kimi-k2"]
KIMI_TOKENS = [*(marker for marker in KIMI.markers if "call_section" not in marker), *KIMI.other_tokens]

_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_BYTE_SYMBOLS = {byte: chr(byte) for byte in _VISIBLE} | {byte: chr(256 + i) for i, byte in enumerate(_HIDDEN)}


def byte_symbols(data):
    """How byte-level BPE vocabularies spell bytes."""
    return "".join(_BYTE_SYMBOLS[byte] for byte in data)


@dataclass
class StandIn:
    path: Path
    ids: dict

    def playing(self, script):
        """Request fields that make a scripted stand-in choose this script over its others."""
        return {"temperature": 0, "logit_bias": {str(self.ids[chunk]): 5 for chunk in [*script, self.end]}}

    def brief(self):
        """A logit bias that keeps a random stand-in to ASCII and makes it close what it opens."""
        favoured = {'"': 5, "}": 4, "]": 3, ",": 2, self.end: 6, "</think>": 6}
        bias = {str(byte): -100 for byte in range(127, 256)}
        return bias | {str(self.ids[text]): weight for text, weight in favoured.items() if text in self.ids}

    end: str = "<|im_end|>"


def stand_in(path, template, special=KIMI_TOKENS, scripts=(), end="<|im_end|>", prompt_ends="<|im_middle|>", bos=None):
    """With no scripts the weights are random. Otherwise each chunk of a script is one token that predicts the next."""
    chunks = dict.fromkeys(chunk for script in scripts for chunk in script if chunk not in special and len(chunk) > 1)
    texts = [*map(chr, range(256)), "zq", *chunks, *special]
    ids = {text: number for number, text in enumerate(texts)}
    tokens = [*(byte_symbols([byte]) for byte in range(256)), "zq", *(byte_symbols(c.encode()) for c in chunks)]
    successors = [(ids[a], ids[b]) for script in scripts for a, b in pairwise([prompt_ends, *script, end])]
    write_model(path, template, tokens, list(special), ["z q"], "gpt-2", successors, ids[end], ids.get(bos))
    return StandIn(path, ids, end)


def write_model(path, template, tokens, special, merges, pre_tokenizer, successors, end, bos=None):
    size, width = len(tokens) + len(special), 64
    rng = np.random.default_rng(0)

    def weights(*shape):
        return np.zeros(shape, np.float32) if successors else rng.normal(0, 0.02, shape).astype(np.float32)

    embedding, output = weights(size, width), weights(size, width)
    columns = {}
    for token, successor in successors:
        column = columns.setdefault(token, len(columns))
        embedding[token, column] = 1
        output[successor, column] = 5

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(1 << 20)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([*tokens, *special])
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL] * len(special))
    writer.add_token_merges(merges)
    writer.add_bos_token_id(end if bos is None else bos)
    writer.add_add_bos_token(bos is not None)
    writer.add_eos_token_id(end)
    writer.add_chat_template(template)
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", weights(width, width))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
