"""Keeps marker text that came from outside the template from becoming control tokens.

Engines turn any spelling of a special token into that token, but they tokenize the parts of a prompt separately. So
each marker in untrusted text gets a cut after its first character. The cut hides the marker from the template's own
string tests too, and afterwards the prompt is split at the cuts. An image passes through the template as a
label between triple cuts, which no text can have.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from toolspeak.conversation import Image
from toolspeak.text import well_formed

CUT = "\ud800"
"""The cut is a lone surrogate. Those are replaced in all input, so no text can pass for a cut."""
CUT_AS_PYTHON_PRINTS_IT = ascii(CUT)[1:-1]
"""How a cut appears when a template prints a list or a dict. Text that spells this is itself cut."""
_IMAGE = re.compile(rf"{CUT * 3}\[image sha256:([0-9a-f]{{64}})\]{CUT * 3}")

# Vocabularies reserve hundreds of tokens of these shapes.
_BARRED = r"\|[^\s<>|]{1,64}\|>|｜[^\s<>｜]{1,64}｜>"
# Templates look these up, so they stay whole whatever the vocabulary has.
_KEYS_OF_A_DECLARATION = {"name", "description", "parameters", "type", "properties", "required", "items", "enum"}


class Mask:
    def __init__(self, tokens: Iterable[str], brackets_keys: bool = False) -> None:
        """Set `brackets_keys` if the template turns names into tags, so that a plain word can become a token."""
        self._brackets_keys = brackets_keys
        rests: dict[str, list[str]] = defaultdict(list, {"<": [_BARRED]})
        for token in sorted({*tokens, CUT_AS_PYTHON_PRINTS_IT}):
            if len(token) > 1 and not re.fullmatch(f"<(?:{_BARRED})", token):
                rests[token[0]].append(re.escape(token[1:]))
        self._marker_start = re.compile("|".join(f"{re.escape(c)}(?={'|'.join(rest)})" for c, rest in rests.items()))

    def text(self, text: str) -> str:
        return self._marker_start.sub(_cut_after, well_formed(text))

    def name(self, name: str) -> str:
        """Mask a name or a key. Templates print these between angle brackets, which could complete a marker."""
        if name in _KEYS_OF_A_DECLARATION or (name.isidentifier() and not self._brackets_keys):
            return name
        masked = self.text(f"<{name}>")[1:-1]
        completes_a_closer = self._marker_start.match(f"</{name}>") and not masked.startswith(CUT)
        return CUT + masked if completes_a_closer else masked

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.name(str(key)): self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return value


def _cut_after(match: re.Match[str]) -> str:
    return match[0] + CUT


def segments(masked: str) -> list[str]:
    """Split a prompt at its cuts, into the parts that an engine must tokenize one by one."""
    return [part for part in masked.split(CUT) if part]


def image_label(image: Image) -> str:
    return f"{CUT * 3}[image sha256:{image.digest}]{CUT * 3}"


def has_image(masked: str) -> bool:
    return _IMAGE.search(masked) is not None


def segments_and_images(masked: str, images: Mapping[str, Image]) -> list[str | Image]:
    """Split a prompt into texts and images. `images` holds each image under its digest."""
    first, *rest = _IMAGE.split(masked) if images else [masked]
    parts: list[str | Image] = [*segments(first)]
    for digest, text in zip(rest[::2], rest[1::2], strict=True):
        parts += [images[digest], *segments(text)]
    return parts


def unmasked(masked: str) -> str:
    return masked.replace(CUT, "")
