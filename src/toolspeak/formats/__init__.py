"""The built-in descriptions, and the text by which any format is named.

A built-in format has its name. Any other is named by `NAME:{…}`, with its whole description as JSON, so the text means
the same in another process, in the journal and in a saved case.
"""

from enum import StrEnum
from functools import lru_cache

from toolspeak.errors import DescriptionError, RequestError
from toolspeak.formats.deepseek_dsml import DEEPSEEK_V3_2, DEEPSEEK_V4, DEEPSEEK_V4_1
from toolspeak.formats.deepseek_v3 import DEEPSEEK_V3
from toolspeak.formats.deepseek_v3_1 import DEEPSEEK_V3_1
from toolspeak.formats.description import Format
from toolspeak.formats.files import from_json, to_json
from toolspeak.formats.gemma_4 import GEMMA_4
from toolspeak.formats.generic import GENERIC
from toolspeak.formats.glm import GLM
from toolspeak.formats.gpt_oss import GPT_OSS
from toolspeak.formats.hermes import HERMES
from toolspeak.formats.kimi_k2 import KIMI_K2
from toolspeak.formats.kimi_k3 import KIMI_K3
from toolspeak.formats.lfm2 import LFM2
from toolspeak.formats.llama import LLAMA_3, LLAMA_4, LLAMA_PYTHONIC
from toolspeak.formats.minimax_m2 import MINIMAX_M2
from toolspeak.formats.minimax_m3 import MINIMAX_M3
from toolspeak.formats.mistral import MISTRAL, MISTRAL_NEMO, MISTRAL_SMALL_3_2
from toolspeak.formats.qwen3_coder import QWEN3_CODER

__all__ = ["FORMATS", "GENERIC", "format_named", "is_built_in", "name_of"]

FORMATS = {
    format.name: format
    for format in (
        *(KIMI_K2, KIMI_K3, DEEPSEEK_V3_1, DEEPSEEK_V3_2, DEEPSEEK_V4, DEEPSEEK_V3, GPT_OSS, QWEN3_CODER, HERMES, GLM),
        *(MINIMAX_M2, MINIMAX_M3, GEMMA_4, MISTRAL, MISTRAL_SMALL_3_2, MISTRAL_NEMO, LLAMA_3, LLAMA_4, LLAMA_PYTHONIC),
        *(LFM2, DEEPSEEK_V4_1, GENERIC),
    )
}


class _Borrowed(StrEnum):
    """The name of a built-in format that also carries the end tokens of the model that borrows the format.

    It is an enum with no fixed members, because that is the only kind of `str` subclass that msgspec can encode.
    """

    end_tokens: tuple[str, ...]

    def __repr__(self) -> str:
        return repr(self.value)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return _borrowed_name, (self.value, self.end_tokens)


def _borrowed_name(name: str, end_tokens: tuple[str, ...]) -> str:
    borrowed = str.__new__(_Borrowed, name)
    vars(borrowed).update(_name_=name, _value_=name, end_tokens=end_tokens)
    return borrowed


def is_built_in(format: Format) -> bool:
    """Whether this is a built-in format, ignoring any difference in its end tokens."""
    return format.name in FORMATS and FORMATS[format.name].with_end_tokens(format.end_tokens) == format


@lru_cache(maxsize=64)
def name_of(format: Format) -> str:
    if not is_built_in(format):
        return f"{format.name}:{to_json(format)}"
    if format == FORMATS[format.name]:
        return format.name
    return _borrowed_name(format.name, format.end_tokens)


def format_named(name: str) -> Format:
    if isinstance(name, _Borrowed):
        return _borrowed(FORMATS[name], name.end_tokens)
    if name in FORMATS:
        return FORMATS[name]
    if isinstance(name, str) and ":{" in name:
        return _described(name[name.index(":{") + 1 :])
    raise RequestError(
        f"unknown format {name!r}; the formats are {', '.join(FORMATS)}; the `format` of a rendered prompt works too"
    )


_borrowed = lru_cache(maxsize=64)(Format.with_end_tokens)


@lru_cache(maxsize=64)
def _described(description: str) -> Format:
    try:
        return from_json(description)
    except DescriptionError as error:
        raise RequestError(str(error)) from None
