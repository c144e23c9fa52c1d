"""Reads what an upstream's refusal asks for. Providers say that only in words, and each in its own."""

import re

_LEAST_OUTPUT = 16
_NUMBER = re.compile(r"(?<![\w.])\d{1,9}(?!\w|\.\d)")
_CONTEXT = re.compile(r"(?:context length (?:is|of)(?: only)?|token limit:?|must be <=|>) (\d{2,9})")
_PROMPT = re.compile(r"(\d+) (?:input tokens|`inputs` tokens|\+ \d+ >)")
_NAMES_THE_LIMIT = re.compile(r"(?i)max_?(?:completion_|output_?)?tokens|n_predict")
_TOO_MANY_IMAGES = re.compile(r"(?i)too many images|(?:at most|up to|more than) \d+ image|number of images")

ABOUT_THE_ORDER = re.compile(
    r"(?i)jinja|template|system (?:message|prompt|role|instruction)|\broles?\b|alternat|user (?:query|message)"
)
"""Matches the complaints of a chat template or an API about the order of the messages."""
NO_CREDIT = re.compile(
    r"(?i)insufficient[ _](?:quota|balance|credits|funds)|exceeded_current_quota|not[ _]enough[ _]balance|arrearage"
    r"|balance is (?:insufficient|too low)|used all available credits|key limit exceeded|余额不足"
)
"""Matches the ways to say that an account is empty. The word "quota" alone is not one: Google's means a rate limit."""
BAD_KEY = re.compile(
    r"(?i)\bapi[ _]?key\b\S*(?: \S+)? (?:is|was|has been|has) (?:currently |reported as )?"
    r"(?:disabled|suspended|revoked|blocked|leaked|expired|invalid)"
    r"|(?:invalid|incorrect)[ _]api[ _]key|api key (?:not valid|expired)"
)
"""Matches the ways to say that a key does not work, under a status that could also mean something else."""


def room_for_output(said: str, asked: int) -> int | None:
    """If only the output limit keeps a prompt from fitting its context, return a limit with which it fits."""
    numbers, context = _numbers(said), _CONTEXT.search(said)
    if not context or not (asked in numbers or "(requested:" in said):
        return None
    stated = _PROMPT.search(said)
    prompt = int(stated[1]) if stated else max(numbers) - asked
    # vLLM stops counting as soon as it knows that the prompt does not fit, and OpenRouter only estimates.
    room = asked // 2 if "at least" in said else int(context[1]) - prompt - (prompt // 50 if "about" in said else 0)
    return room if _LEAST_OUTPUT <= room < asked else None


def most_output(said: str, asked: int) -> int | None:
    """If the upstream has a highest output limit of its own and says so, return that."""
    lower = [number for number in _numbers(said) if _LEAST_OUTPUT <= number < asked]
    return max(lower) if lower and _NAMES_THE_LIMIT.search(said) and "thinking" not in said else None


def most_images(said: str, sent: int) -> int | None:
    """If the upstream complains of too many images, return how many to send."""
    if not (sent and _TOO_MANY_IMAGES.search(said)):
        return None
    return max((number for number in _numbers(said) if number < sent), default=sent // 2)


def _numbers(said: str) -> list[int]:
    return list(map(int, _NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3}\b)", "", said))))
