"""Anthropic's own tools that the client runs. Claude knows them; any other model is shown a function."""

import re
from collections.abc import Iterator
from typing import Any

from toolspeak.json_codec import as_text

Fields = dict[str, Any]

_VERSIONED = re.compile(r"(bash|text_editor|memory)_(\d{8})")
_TEXT = {"type": "string"}
_WAYS_TO_EDIT = (
    "`view` shows a file, or the lines in `view_range`, or lists a folder. `create` writes `file_text` to a file. "
    "`str_replace` replaces `old_str`, which must occur exactly once, with `new_str`. "
    "`insert` puts `{inserted}` after the line `insert_line`, where 0 is the top."
)


def built_in_function(tool: Fields) -> Fields | None:
    if not (kind := _VERSIONED.fullmatch(str(tool.get("type")))):
        return None
    description, required, properties = {"bash": _bash, "text_editor": _editor, "memory": _memory}[kind[1]](kind[2])
    parameters = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return {"name": tool.get("name") or kind[1], "description": description, "parameters": parameters}


def _bash(version: str) -> tuple[str, list[str], Fields]:
    description = (
        "Runs `command` in a bash session that keeps its folder and variables from call to call. "
        "To start a fresh session, send only `restart`."
    )
    return description, [], {"command": _TEXT, "restart": {"type": "boolean"}}


def _editor(version: str) -> tuple[str, list[str], Fields]:
    inserted, undoes = "insert_text" if version >= "20250728" else "new_str", version < "20250429"
    description = f"Reads and edits files. {_WAYS_TO_EDIT.format(inserted=inserted)}"
    if not undoes:
        return description, ["command", "path"], _editing(inserted)
    description += " `undo_edit` takes back a file's last edit."
    return description, ["command", "path"], _editing(inserted, "undo_edit")


def _memory(version: str) -> tuple[str, list[str], Fields]:
    description = (
        "Keeps notes in files under /memories, which outlast this conversation. Look there before you begin a task, "
        f"and write down your progress. {_WAYS_TO_EDIT.format(inserted='insert_text')} "
        "`delete` removes `path`. `rename` moves `old_path` to `new_path`; every other command needs `path`."
    )
    return (
        description,
        ["command"],
        {**_editing("insert_text", "delete", "rename"), "old_path": _TEXT, "new_path": _TEXT},
    )


def _editing(inserted: str, *other_commands: str) -> Fields:
    return {
        "command": {"type": "string", "enum": ["view", "create", "str_replace", "insert", *other_commands]},
        "path": _TEXT,
        "view_range": {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2},
        **dict.fromkeys(("file_text", "old_str", "new_str"), _TEXT),
        "insert_line": {"type": "integer"},
        inserted: _TEXT,
    }


_OTHER_KINDS = ("search_result", "container_upload", "compaction")
_NOT_FOR_READING = ("type", "id", "tool_use_id", "caller", "cache_control", "citations", "signature", "media_type")


def server_block_text(block: dict[str, Any]) -> str | None:
    """Return the text that stands for a block of one of Anthropic's server tools, or None for any other block."""
    kind = as_text(block.get("type"))
    if not (kind.endswith(("_tool_use", "_tool_result")) or kind in _OTHER_KINDS):
        return None
    return "\n".join([f"[{kind.replace('_', ' ')}]", *_lines("", block), ""])


def _lines(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _lines(name, item)
    elif isinstance(value, dict) and value.get("type") != "base64":
        for key, item in value.items():
            if name == "input" or not (key in _NOT_FOR_READING or key.startswith("encrypted_")):
                yield from _lines(key, item)
    elif not isinstance(value, dict) and (text := as_text(value)):
        yield text if name in ("text", "content", "data") else f"{name}: {text}"
