"""Tiny GGUF models with a real family's markers and template, for running real engines without real weights."""

import base64
import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import gguf
import numpy as np
import tiktoken

from tests.support.vendor import kimi_file, template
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
    end: str = "<|im_end|>"

    def playing(self, script):
        """Request fields that make a scripted stand-in choose this script over its others."""
        return {"temperature": 0, "logit_bias": {str(self.ids[chunk]): 5 for chunk in [*script, self.end]}}

    def brief(self):
        """A logit bias that keeps a random stand-in to ASCII and makes it close what it opens."""
        favoured = {'"': 5, "}": 4, "]": 3, ",": 2, self.end: 6, "</think>": 6}
        bias = {str(byte): -100 for byte in range(127, 256)}
        return bias | {str(self.ids[text]): weight for text, weight in favoured.items() if text in self.ids}


def stand_in(
    path,
    source,
    special=KIMI_TOKENS,
    scripts=(),
    end="<|im_end|>",
    prompt_ends="<|im_middle|>",
    bos=None,
    words=(),
    second_choices=(),
):
    """With no scripts the weights are random. Otherwise each chunk of a script is one token that predicts the next.

    The scripts in `second_choices` are played only where the others are barred.
    """
    chunks = dict.fromkeys(
        chunk
        for script in [*scripts, *second_choices, words]
        for chunk in script
        if chunk not in special and len(chunk) > 1
    )
    texts = [*map(chr, range(256)), "zq", *chunks, *special]
    ids = {text: number for number, text in enumerate(texts)}
    tokens = [*(byte_symbols([byte]) for byte in range(256)), "zq", *(byte_symbols(c.encode()) for c in chunks)]
    successors = {
        (ids[a], ids[b]): weight
        for weight, group in ((2.5, second_choices), (5, scripts))
        for script in group
        for a, b in pairwise([prompt_ends, *script, end])
    }
    write_model(path, source, tokens, list(special), ["z q"], "gpt-2", successors, ids[end], ids.get(bos))
    return StandIn(path, ids, end)


def random_kimi(path):
    """Random weights cannot read, so the tools are left out of the prompt, which is slow at a token a byte."""
    return stand_in(path, template("Kimi-K2-Thinking").replace("{{ tools | tojson }}", "{{ tools[0].function.name }}"))


def write_model(path, source, tokens, special, merges, pre_tokenizer, successors, end, bos=None):
    size, width = len(tokens) + len(special), 64
    rng = np.random.default_rng(0)

    def weights(*shape):
        return np.zeros(shape, np.float32) if successors else rng.normal(0, 0.02, shape).astype(np.float32)

    embedding, output = weights(size, width), weights(size, width)
    following, columns = defaultdict(dict), {}
    for (token, successor), weight in successors.items():
        following[token][successor] = weight
    for token, options in following.items():
        column = columns.setdefault(frozenset(options.items()), len(columns))
        embedding[token, column] = 1
        output[list(options), column] = list(options.values())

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
    writer.add_chat_template(source)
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


# The pieces that Kimi's tokenizer splits text into, as far as these tests' texts need.
_PIECES = r"\p{Han}+|[^\r\n\p{L}\p{N}]?[\p{L}&&[^\p{Han}]]+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s+"


@cache
def _kimi_vocabulary():
    lines = map(bytes.split, kimi_file("tiktoken.model").read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    added = json.loads(kimi_file("tokenizer_config.json").read_bytes())["added_tokens_decoder"]
    reserved = range(len(ranks), len(ranks) + 256)
    special = {added.get(str(n), {}).get("content", f"<|reserved_token_{n}|>"): n for n in reserved}
    # A tiktoken vocabulary merges any two tokens that spell a third, in the order of the third.
    merges = [
        f"{byte_symbols(token[:at])} {byte_symbols(token[at:])}"
        for token in ranks
        for at in range(1, len(token))
        if token[:at] in ranks and token[at:] in ranks
    ]
    return ranks, special, merges


def kimi_vocabulary_stand_in(path, source, *scripts):
    """A model with Kimi K2.6's real vocabulary that plays these texts; also returns the first one's tokens."""
    ranks, special, merges = _kimi_vocabulary()
    encoding = tiktoken.Encoding("kimi", pat_str=_PIECES, mergeable_ranks=ranks, special_tokens=special)
    played = [encoding.encode(script, allowed_special="all") for script in scripts]
    end = special["<|im_end|>"]
    successors = {pair: 5 for tokens in played for pair in pairwise([special["<|im_middle|>"], *tokens, end])}
    write_model(path, source, list(map(byte_symbols, ranks)), list(special), merges, "kimi-k2", successors, end)
    ids = {token.decode(): rank for token, rank in ranks.items() if token.isascii()}
    return StandIn(path, ids | special), played[0]
