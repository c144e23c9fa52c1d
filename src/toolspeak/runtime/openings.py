"""Finds the text with which an agent opens its conversations, so that an engine can read it while the user types."""

from itertools import accumulate, islice, pairwise

from toolspeak.journal.protocol import TurnLog

_TURNS_SEARCHED, _CONVERSATIONS_COMPARED = 10_000, 20
_NEARLY_AS_LONG = 0.8


def last_opening(journal: TurnLog, client: str, model: str) -> list[str]:
    """Return the segments of the newest opening, or none if the journal has none. This blocks.

    Titles and subagents are conversations too. They are told from the agent's own by their shorter openings.
    """
    first_turns = {
        turn.conversation: turn.id
        for turn in journal.summaries(_TURNS_SEARCHED)
        if (turn.client, turn.model) == (client, model) and turn.usage.prompt_tokens
    }
    turns = filter(None, map(journal.turn, islice(first_turns.values(), _CONVERSATIONS_COMPARED)))
    openings = [(turn.prompt.text, turn.details.opening) for turn in turns if turn.prompt]
    longest = max((sum(lengths) for _, lengths in openings), default=0)
    for text, lengths in openings:
        if sum(lengths) >= longest * _NEARLY_AS_LONG:
            return [text[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]
    return []
