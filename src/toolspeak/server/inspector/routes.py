"""The inspector's page, and the turns that it shows."""

import asyncio
from importlib.resources import files
from typing import Any

import msgspec
from aiohttp import web
from msgspec.structs import asdict

from toolspeak.diagnosis.advice import problem
from toolspeak.diagnosis.cases import as_case, stop_of
from toolspeak.diagnosis.export import export
from toolspeak.diagnosis.problems import group_of
from toolspeak.diagnosis.prompt_difference import difference
from toolspeak.errors import NotFoundError, RequestError
from toolspeak.events import new_id
from toolspeak.formats import format_named
from toolspeak.journal.protocol import Journal
from toolspeak.journal.record import NO_DETAILS, InputMessage, News, StoredPrompt, StoredTurn
from toolspeak.runtime.runtime import Runtime
from toolspeak.server.guards import TEAM
from toolspeak.server.streaming import json_response

_SCRIPTS = (
    "main",
    "gateway",
    "store",
    "place",
    "dom",
    "words",
    "list",
    "rows",
    "chart",
    "turn",
    "welcome",
    "search",
    "news",
)
PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/inspector/style.css": ("style.css", "text/css"),
    **{f"/inspector/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}
MAX_LISTED = 1000
_LONGEST_QUERY = 1000
_RESULT_EXCERPT = 1500
"""How many characters from each end of a long result are shown until the whole is asked for."""
_ID_LENGTH = len(new_id())

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Inspection:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._recorder = runtime.recorder

    def routes(self) -> list[web.RouteDef]:
        data = [
            web.get("/inspector/news", self._news),
            web.get("/turns", self._list),
            web.get("/turns/{id}", self._turn),
            web.get("/turns/{id}/case", self._case),
            web.get("/inspector/export", self._export),
        ]
        return [*data, *(web.get(path, self._file) for path in PAGE_FILES)]

    async def _file(self, request: web.Request) -> web.Response:
        name, kind = PAGE_FILES[request.path]
        body = (files("toolspeak.server") / "inspector" / name).read_bytes()
        return web.Response(body=body, content_type=kind, charset="utf-8", headers=_PAGE_HEADERS)

    async def _list(self, request: web.Request) -> web.Response:
        limit, before = request.query.get("limit", str(MAX_LISTED)), request.query.get("before")
        if not (limit.isdecimal() and len(limit) < 5 and 0 < int(limit) <= MAX_LISTED):
            raise RequestError(f"limit must be a number from 1 to {MAX_LISTED}; use `before` for older turns")
        if text := request.query.get("q", "").strip():
            if len(text) > _LONGEST_QUERY:
                raise RequestError(f"the text to search for may have at most {_LONGEST_QUERY:,} characters")
            return json_response(await asyncio.to_thread(self._journal(request).search, text, int(limit), before))
        running = [] if before else await self._recorder.running(request[TEAM].name)
        ended = await asyncio.to_thread(self._journal(request).summaries, int(limit), before)
        ids = {summary.id for summary in ended}
        return json_response([*(summary for summary in running if summary.id not in ids), *ended][: int(limit)])

    async def _news(self, request: web.Request) -> web.Response:
        """Return all that the page needs to stay current. This asks no engine, so it answers even when none does."""
        edition, after = request.query.get("edition", ""), request.query.get("after", "0")
        if not (after.isdecimal() and len(after) < 19):
            raise RequestError("after must be a number")
        # The running turns are read first, so a turn that ends in between is listed twice and is never missed.
        running = await self._recorder.running(request[TEAM].name)
        ended = await asyncio.to_thread(self._journal(request).news, edition, int(after))
        return json_response(
            {
                "ended": ended or News(edition, int(after), []),
                "running": running,
                "models": [route.name for route in self._runtime.known_routes(request[TEAM])],
                "problems": [
                    *(found for backend in self._runtime.backends for found in backend.problems),
                    *([problem("journal-down")] if self._runtime.journal.outage else ()),
                ],
            }
        )

    async def _turn(self, request: web.Request) -> web.Response:
        turn = await self._find(request)
        format = format_named(turn.details.format) if turn.details.format else None
        # The page first asks for a turn without its long texts.
        wants_prompt = request.query.get("prompt") != "0"
        replies = await self._recorder.messages_after(turn.summary.id, request[TEAM].name)
        results = (message for message in replies or () if message.role == "tool")
        return json_response(
            {
                **asdict(turn.summary),
                **{name: value for name, value in asdict(turn.details).items() if name != "opening"},
                "format": format.name if format else "",
                "stop": stop_of(turn) if format else turn.details.stop,
                "groups": {note.kind: group_of(note.kind) for note in turn.details.diagnostics},
                "prompt": (turn.prompt.text if wants_prompt else "") if turn.prompt else None,
                "difference": await asyncio.to_thread(self._difference, self._journal(request), turn),
                "markers": [*format.markers, *format.other_tokens] if format else [],
                "results": [_result(message, is_whole=wants_prompt) for message in results],
            }
        )

    async def _export(self, request: web.Request) -> web.Response:
        def exported() -> dict[str, Any]:
            if not (stored := self._journal(request).run(request.query.get("run", ""))):
                raise NotFoundError("no step of that run has ended and is in the journal")
            run = export(stored)
            return {"line": run.line, "warnings": run.warnings}

        return json_response(await asyncio.to_thread(exported))

    def _journal(self, request: web.Request) -> Journal:
        return self._runtime.journal.of_team(request[TEAM].name)

    def _difference(self, journal: Journal, turn: StoredTurn) -> dict[str, Any] | None:
        previous = journal.previous(turn.summary.conversation, turn.summary.model, turn.summary.id)
        if not (previous and previous.prompt and turn.prompt and turn.prompt.text):
            return None
        return difference(previous.prompt.text, previous.details.output, turn.prompt.text)

    async def _case(self, request: web.Request) -> web.Response:
        turn = await self._find(request)
        if not turn.details.format:
            raise NotFoundError("that request was refused, so there is no output to make a case of")
        return json_response(await asyncio.to_thread(as_case, turn))

    async def _find(self, request: web.Request) -> StoredTurn:
        # A reply's id ends in the id of its turn, so either can be given.
        turn_id = request.match_info["id"][-_ID_LENGTH:]
        if record := self._recorder.running_turn(turn_id, request[TEAM].name):
            return StoredTurn(
                record.summary, record.details, StoredPrompt(record.prompt, msgspec.json.encode(record.tools))
            )
        # A turn of another gateway may end at any moment, so the running ones are read first.
        running = await self._recorder.running(request[TEAM].name)
        if turn := await asyncio.to_thread(self._journal(request).turn, turn_id):
            return turn
        if summary := next((summary for summary in running if summary.id == turn_id), None):
            return StoredTurn(summary, NO_DETAILS, None)
        raise NotFoundError("there is no such turn in the journal")


def _result(message: InputMessage, is_whole: bool) -> dict[str, Any]:
    """Describe a tool's result. An excerpt keeps both ends, because a log often tells its outcome last."""
    text, left_out = message.text, len(message.text) - 2 * _RESULT_EXCERPT
    result = {"call_id": message.call_id, "images": message.images}
    if is_whole or left_out < _RESULT_EXCERPT:
        return {**result, "text": text}
    return {**result, "text": text[:_RESULT_EXCERPT], "left_out": left_out, "end": text[-_RESULT_EXCERPT:]}
