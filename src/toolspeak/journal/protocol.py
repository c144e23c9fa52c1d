"""What the rest of toolspeak needs from a journal, with one protocol for each of its three jobs.

Methods that read may block, so callers run them in a thread. A journal that fails logs a warning and behaves as if the
data were missing, because a turn is worth more than its record.
"""

from collections.abc import Collection
from typing import Any, Protocol

from toolspeak.journal.record import InputMessage, News, RecalledTurn, StoredRun, StoredTurn, Summary, TurnRecord

Item = dict[str, Any]
"""An input item, an output item or a whole response of the Responses API."""


class RecallStore(Protocol):
    """Finds what the model wrote in earlier turns, by the ids that clients send back."""

    def find(self, keys: Collection[str]) -> dict[str, RecalledTurn]:
        """Return the turn of each key that is known. Finding a turn counts as a use of its conversation."""

    def unanswered(self, answer_key: str) -> list[RecalledTurn]:
        """List the recent turns with this `answer_key` that no client has gone on from yet, the newest first."""

    def forget_key(self, key: str) -> None:
        """Stop finding a turn by this key. The turn itself stays."""


class TurnLog(Protocol):
    """Keeps the record of each turn."""

    def add(self, record: TurnRecord, keys: Collection[str]) -> None:
        """Store a turn without blocking. It can be found by its keys at once."""

    def add_if_killed(self, record: TurnRecord, keys: Collection[str]) -> None:
        """Store a record that the next process will find, unless this process lives to `add` the turn."""

    def running_elsewhere(self) -> list[Summary]:
        """List the turns that other gateways are running, as they would be recorded if killed, the newest first.

        The turns of a gateway that has died are added to the log.
        """

    def flush(self) -> None:
        """Wait until the turns that were added would survive a kill, unless the store is locked."""

    def summaries(self, limit: int, before: str | None = None) -> list[Summary]:
        """List turns, the newest first. `before` is the id of a turn that all of them are older than."""

    def search(self, text: str, limit: int, before: str | None = None) -> list[Summary]:
        """List the turns that hold this text, in any case of letters, as `summaries` does.

        This raises `JournalUnavailableError` if the database cannot be read, since no match would be a wrong answer.
        """

    def messages_after(self, turn_id: str) -> tuple[InputMessage, ...] | None:
        """Return what the client last sent in reply to a turn, or None if the journal has no such thing."""

    def run(self, conversation: str) -> StoredRun | None: ...

    def news(self, edition: str, after: int) -> News | None:
        """List the turns after the number `after`, or all turns if `edition` is out of date."""

    def turn(self, turn_id: str) -> StoredTurn | None: ...

    def previous(self, conversation: str, model: str, turn_id: str) -> StoredTurn | None:
        """Return the conversation's latest turn before `turn_id` whose prompt this model read to the end."""


class ResponseStore(Protocol):
    """Keeps the responses of the Responses API, each with the history that led to it.

    Reading raises `JournalUnavailableError` while the database is down, since a client gives up on a missing response.
    """

    def make_room(self, input_items: list[Item]) -> bool:
        """Return whether a response to this input can be stored. This blocks only if the input is large."""

    def add(self, response: Item, input_items: list[Item]) -> None: ...

    def response(self, response_id: str) -> Item | None: ...

    def output(self, response_id: str) -> list[Item]:
        """Return a response's output items, or an empty list if the response is not stored."""

    def history(self, response_id: str) -> list[Item] | None:
        """Return a response's input items followed by its output items."""

    def delete(self, response_id: str) -> bool:
        """Delete a response, and return whether it was there."""


class Journal(RecallStore, TurnLog, Protocol):
    @property
    def responses(self) -> ResponseStore: ...

    @property
    def outage(self) -> str:
        """Why the database was down when it was last tried, or an empty string."""

    def of_team(self, team: str) -> "Journal":
        """Return a view that has only this team's turns and responses. With an empty name it has everyone's."""

    def close(self) -> None: ...
