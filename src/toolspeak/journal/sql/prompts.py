"""The journal's prompts, each stored as what it adds to the previous one of its conversation."""

from toolspeak.journal.record import StoredPrompt
from toolspeak.journal.sql.database import Connection
from toolspeak.text import shared_length


class StoredPrompts:
    def __init__(self, database: Connection) -> None:
        self._database = database

    def add(self, turn: int, conversation: str, prompt: str, tools: bytes) -> None:
        previous, previous_tools = self._latest(conversation, turn)
        data = prompt.encode()
        shared = shared_length(previous, data)
        row = [turn, conversation, shared, data[shared:], None if tools == previous_tools else tools]
        self._database.execute("INSERT INTO prompts VALUES (?1, ?2, ?3, ?4, ?5)", row)

    def get(self, turn: int, conversation: str) -> StoredPrompt | None:
        if not self._database.execute("SELECT 1 FROM prompts WHERE turn = ?1", [turn]).fetchone():
            return None
        text, tools = self._latest(conversation, turn)
        return StoredPrompt(text.decode(), tools)

    def size(self) -> int:
        return int(
            self._database.execute("SELECT sum(length(rest) + coalesce(length(tools), 0)) FROM prompts").fetchone()[0]
            or 0
        )

    def tools_of(self, conversation: str) -> list[bytes]:
        """Return each list of tools that a conversation has had, the oldest first."""
        query = "SELECT tools FROM prompts WHERE conversation = ?1 AND tools IS NOT NULL ORDER BY turn"
        return [tools for (tools,) in self._database.execute(query, [conversation])]

    def drop(self, conversation: str) -> None:
        self._database.execute("DELETE FROM prompts WHERE conversation = ?1", [conversation])

    def keep_only_the_newest(self) -> bool:
        """Drop all prompts but the newest, and return whether there were any others."""
        rows = self._database.execute("SELECT turn, conversation FROM prompts ORDER BY turn DESC LIMIT 2").fetchall()
        if len(rows) < 2:
            return False
        turn, conversation = rows[0]
        text, tools = self._latest(conversation, turn)
        self._database.execute("DELETE FROM prompts")
        self.add(turn, conversation, text.decode(), tools)
        return True

    def _latest(self, conversation: str, up_to: int) -> tuple[bytes, bytes]:
        """Rebuild the last prompt up to a turn, and its tools, by reading its parts from the newest backwards."""
        query = "SELECT shared, rest, tools FROM prompts WHERE conversation = ?1 AND turn <= ?2 ORDER BY turn DESC"
        parts: list[bytes] = []
        missing: int | None = None
        found_tools = b""
        for shared, rest, tools in self._database.execute(query, [conversation, up_to]):
            if missing is None or shared < missing:
                parts.append(rest if missing is None else rest[: missing - shared])
                missing = shared
            found_tools = found_tools or tools or b""
            if not missing and found_tools:
                break
        return b"".join(reversed(parts)), found_tools
