"""One line of log for each turn. It holds no text of the user's or the model's unless that is asked for."""

import logging
from functools import lru_cache

from toolspeak.journal.record import TurnRecord

log = logging.getLogger("toolspeak")

_LOGGED_PROMPT = 4000


def log_turn(record: TurnRecord) -> None:
    turn, usage = record.summary, record.summary.usage
    log.info(
        "turn %s api=%s prompt=%d cached=%.0f%% output=%d time=%.1fs speed=%.1f/s calls=%d end=%s repairs=%s%s",
        turn.id,
        turn.api,
        usage.prompt_tokens,
        100 * usage.cached_tokens / max(usage.prompt_tokens, 1),
        usage.completion_tokens,
        turn.seconds,
        turn.tokens_per_second,
        len(turn.calls),
        turn.outcome,
        ",".join(turn.repairs) or "none",
        "".join(f" {name}={value}" for name in ("team", "replica", "request_id") if (value := getattr(turn, name))),
    )
    for problem in turn.problems or ():
        # The reason for a refusal may quote the request, and its client has been told.
        is_a_refusal = problem.kind in ("refused", "forbidden")
        cause = "The request was refused, and its client was told why." if is_a_refusal else problem.cause
        log.warning("turn %s: %s: %s %s", turn.id, problem.kind, _on_one_line(cause), problem.cure)
    for note in record.details.diagnostics:
        if note.kind == "field-ignored":
            _warn_once(note.message)


@lru_cache(maxsize=256)
def _warn_once(message: str) -> None:
    """Log a warning only the first time, because an agent sends the same fields at every step."""
    log.warning("%s (said once for all such requests)", _on_one_line(message))


def _on_one_line(text: str) -> str:
    return text.encode("unicode_escape").decode()


def log_text(record: TurnRecord) -> None:
    log.info("turn %s prompt=%r output=%r", record.summary.id, record.prompt[-_LOGGED_PROMPT:], record.details.output)
