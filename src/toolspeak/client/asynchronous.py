"""`AsyncClient`, a thin user of `Runtime`.

Each turn runs in a task of its own and puts its events in a queue. So a turn can be stopped at any time, whether or not
anyone is reading its stream.
"""

import asyncio
import json
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self

from msgspec.structs import replace

from toolspeak.apis.chat.request import read_chat
from toolspeak.concurrency import SingleFlight, in_a_thread
from toolspeak.config import OPTIONS, Config
from toolspeak.config_file import read_options, with_config_file
from toolspeak.conversation import Finished, Request
from toolspeak.errors import RequestError, ToolspeakError
from toolspeak.events import Event, Message
from toolspeak.json_codec import decode_json
from toolspeak.turns.progress import RequestContext

if TYPE_CHECKING:
    from toolspeak.runtime.runtime import Runtime

log = logging.getLogger("toolspeak")

Options = ParamSpec("Options")
Messages = Sequence[Mapping[str, Any]]
Tools = Sequence[Mapping[str, Any]] | None

CLOSED = "the client has been closed"


def with_the_keywords_of(
    _: Callable[Options, Config],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, Options], None]]:
    """Tell type checkers that an `__init__` takes the fields of `Config`, without listing them a second time."""
    return lambda init: init


class AsyncStream:
    """The events of one turn. The turn begins with the first read, and stops if the stream is closed or dropped."""

    def __init__(self, begin: Callable[[Callable[[Event], None]], "asyncio.Task[Message]"]) -> None:
        self._begin = begin
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._task: asyncio.Task[Message] | None = None
        self._is_over = False
        self._message: Message | None = None

    @property
    def message(self) -> Message:
        """The whole turn. It is there once the stream has been read to its end."""
        if self._message is None:
            raise RequestError("there is no message before the stream has been read to its end")
        return self._message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._is_over:
            raise StopAsyncIteration
        if self._task is None:
            put = self._events.put_nowait
            self._task = self._begin(put)
            self._task.add_done_callback(lambda _: put(None))
        try:
            event = await self._events.get()
        except asyncio.CancelledError:
            await self.aclose()
            raise
        if event is not None:
            return event
        was_closed, self._is_over = self._is_over, True
        if not self._task.cancelled():
            self._message = self._task.result()
        elif not was_closed:
            raise RequestError(CLOSED)
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stop the turn and the engine's work on it."""
        self._is_over = True
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        if self._task and not (self._task.done() or self._task.get_loop().is_closed()):
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)


class AsyncClient:
    """Takes turns with a model, from asynchronous code.

    The keywords are the options of `toolspeak serve`, such as `engine=`, `upstream=`, `model=` and `journal=`. With
    none of the first three, the small starter model is used. Use the client in `async with`, or call `aclose`.
    """

    @with_the_keywords_of(Config)
    def __init__(self, **options: Any) -> None:
        keywords = {name: f"the client's keyword `{name}`" for name in OPTIONS}
        self._config = with_config_file(read_options(options, Path()), keywords)
        for name in self._config.chosen():
            if OPTIONS[name].scope == "server" or name == "live_arguments":
                log.warning("%s has no effect on a Python client.", name)
        self._runtime: Runtime | None = None
        self._preparing = threading.Lock()
        self._starting = SingleFlight(self._start)
        self._has_started = self._is_closed = False
        self._turns: set[asyncio.Task[Message]] = set()

    async def chat(self, messages: Messages, *, tools: Tools = None, **fields: Any) -> Message:
        """Take one turn and return it. The arguments are the fields of a Chat Completions request."""
        async with self._stream({**fields, "messages": messages, "tools": tools, "stream": False}) as stream:
            async for _ in stream:
                pass
        return stream.message

    def stream(self, messages: Messages, *, tools: Tools = None, **fields: Any) -> AsyncStream:
        """Take one turn as a stream: text as it is written, then the calls once they are checked, then diagnostics."""
        return self._stream({**fields, "messages": messages, "tools": tools, "stream": True})

    async def aclose(self) -> None:
        """Stop any running turns, close the journal, and end the engine if this client started one."""
        self._is_closed = True
        for turn in self._turns:
            turn.cancel()
        await asyncio.gather(*self._turns, self._starting.cancel(), return_exceptions=True)
        await self._discard_the_runtime()

    async def __aenter__(self) -> Self:
        try:
            await self._started()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _stream(self, fields: Mapping[str, Any]) -> AsyncStream:
        try:
            # This copies the request, so the caller may change its lists while the turn runs.
            body = json.dumps(fields, allow_nan=False).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise RequestError(f"the request cannot be written as JSON: {error}") from None

        def begin(emit: Callable[[Event], None]) -> "asyncio.Task[Message]":
            self._turns.add(task := asyncio.create_task(self._take_turn(body, emit)))
            task.add_done_callback(self._forget)
            return task

        return AsyncStream(begin)

    def _forget(self, turn: "asyncio.Task[Message]") -> None:
        self._turns.discard(turn)
        if not turn.cancelled():
            turn.exception()  # If the stream was abandoned, asyncio would otherwise log the error as lost.

    async def _take_turn(self, body: bytes, emit: Callable[[Event], None]) -> Message:
        runtime = await self._started()
        context, request = RequestContext("chat", "toolspeak", server=runtime.backends[0].transport.kind), None
        try:
            request = await in_a_thread(_read_request, body)
            route = await runtime.route(request.chat_fields.get("model"), context)
        except ToolspeakError as error:
            await runtime.recorder.failed_early(context, request, error)
            raise
        async with aclosing(runtime.run(request, route, context)) as events:
            async for event in events:
                if isinstance(event, Finished):
                    message = event.message
                elif isinstance(event, Event):
                    emit(event)
        for diagnostic in message.diagnostics:
            emit(diagnostic)
        return message

    def _prepared(self) -> "Runtime":
        """Read the model's files and open the journal, unless that has been done. This may block on a download."""
        # This is imported here so that `import toolspeak` loads neither aiohttp nor Jinja.
        from toolspeak.runtime.runtime import Runtime

        with self._preparing:
            if self._is_closed:
                raise RequestError(CLOSED)
            self._runtime = self._runtime or Runtime(self._config)
            return self._runtime

    async def _started(self) -> "Runtime":
        if self._has_started and self._runtime and not self._is_closed:
            return self._runtime
        return await self._starting.result()

    async def _start(self) -> "Runtime":
        try:
            runtime = await in_a_thread(self._prepared)
            await runtime.start(waits_for_servers=False)
        except ToolspeakError:
            await self._discard_the_runtime()  # The next turn starts afresh.
            raise
        self._has_started = True
        return runtime

    async def _discard_the_runtime(self) -> None:
        runtime, self._runtime = self._runtime, None
        if runtime:
            await runtime.close()


def _read_request(body: bytes) -> Request:
    request = read_chat(decode_json(body))[0]
    return replace(request, reporting=replace(request.reporting, whole_calls=True))
