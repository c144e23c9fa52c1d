"""The bytes that each token stands for, which both the grammar and the streamed text need."""

import re
from collections.abc import Sequence
from typing import Any

import llguidance

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted(set(range(256)).difference(_PRINTABLE)))
}
"""The characters with which a byte-level vocabulary spells bytes."""
_ONE_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def bytes_of_tokens(tokenizer: Any, size: int) -> list[bytes]:
    """`size` is the number of logits. Those that have no token get no bytes."""
    spellings = {number: text for text, number in tokenizer.get_vocab().items()}
    added = {number: token.content for number, token in tokenizer.added_tokens_decoder.items()}
    is_byte_level = set(_BYTE_OF).issubset(spellings.values()) and "<0x0A>" not in spellings.values()

    def decoded(text: str) -> bytes:
        if is_byte_level:
            return b"".join(bytes([_BYTE_OF[each]]) if each in _BYTE_OF else each.encode() for each in text)
        return bytes.fromhex(byte[1]) if (byte := _ONE_BYTE.fullmatch(text)) else text.replace("▁", " ").encode()

    return [added[n].encode() if n in added else decoded(spellings.get(n, "")) for n in range(size)]


class _PlainTokens:
    """A vocabulary as llguidance takes it. Markers are plain text in it, as they are in toolspeak's grammars."""

    bos_token_id = None

    def __init__(self, tokens: Sequence[bytes], ends: Sequence[int]) -> None:
        self.tokens, self.special_token_ids, self.eos_token_id = tokens, ends, ends[0]

    def __call__(self, text: bytes) -> list[int]:
        """llguidance tokenizes only text that it forces, and the grammars turn forcing off."""
        return []


def grammar_tokenizer(tokens: Sequence[bytes], ends: Sequence[int]) -> llguidance.LLTokenizer:
    # Slices speed up long lexemes, and here each lexeme is one character.
    return llguidance.LLTokenizer(
        llguidance.TokenizerWrapper(_PlainTokens(tokens, ends)), eos_token=list(ends), slices=[]
    )
