"""What the gateway and its MLX process say to each other."""

from msgspec import Struct

from toolspeak.conversation import PromptProgress, Sampling, TokenScore
from toolspeak.events import Stop

OWNER = "toolspeak-mlx"
"""The process lists its model under this owner, by which it is told from other engines."""


class Job(Struct):
    prompt: list[int]
    max_tokens: int
    sampling: Sampling
    grammar: str | None = None
    least_tokens: int = 0
    """The model may not end before it has written this many."""
    logprobs: int | None = None


class Update(Struct, omit_defaults=True):
    """Each update has progress, a token or an error. The last token has `stop`."""

    progress: PromptProgress | None = None
    token: int | None = None
    text: str = ""
    score: TokenScore | None = None
    stop: Stop | None = None
    error: str = ""


class TokenizerFacts(Struct):
    bos_token: str
    eos_token: str
    added_tokens: tuple[str, ...]
