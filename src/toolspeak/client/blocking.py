"""`Client`, which runs an `AsyncClient` on an event loop in a thread of its own.

Having its own loop is what lets it work where another loop is already running, as in a notebook.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Self, TypeVar

from toolspeak.client.asynchronous import CLOSED, AsyncClient, AsyncStream, Messages, Tools, with_the_keywords_of
from toolspeak.config import Config
from toolspeak.errors import RequestError
from toolspeak.events import Event, Message

T = TypeVar("T")


class Stream:
    """The events of one turn. The turn begins with the first read, and stops if the stream is closed or dropped."""

    def __init__(self, stream: AsyncStream, loop: "_LoopThread") -> None:
        self._stream = stream
        self._loop = loop
        self._is_over = False

    @property
    def message(self) -> Message:
        """The whole turn. It is there once the stream has been read to its end."""
        return self._stream.message

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        async def read() -> Event | None:
            return await anext(self._stream, None)

        if self._is_over or (event := self._loop.run(read)) is None:
            self._is_over = True
            raise StopIteration
        return event

    def close(self) -> None:
        """Stop the turn and the engine's work on it."""
        self._is_over = True
        if not self._loop.is_closed:
            self._loop.run(self._stream.aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client:
    """Takes turns with a model. Several threads may use one client at once.

    The keywords are the options of `toolspeak serve`, such as `engine=`, `upstream=`, `model=` and `journal=`. With
    none of the first three, the small starter model is used. Use the client in `with`, or call `close` at the end.
    """

    @with_the_keywords_of(Config)
    def __init__(self, **options: Any) -> None:
        self._client = AsyncClient(**options)
        self._loop = _LoopThread()

    def chat(self, messages: Messages, *, tools: Tools = None, **fields: Any) -> Message:
        """Take one turn and return it. The arguments are the fields of a Chat Completions request."""
        self._prepare()
        return self._loop.run(lambda: self._client.chat(messages, tools=tools, **fields))

    def stream(self, messages: Messages, *, tools: Tools = None, **fields: Any) -> Stream:
        """Take one turn as a stream: text as it is written, then the calls once they are checked, then diagnostics."""
        self._prepare()
        return Stream(self._client.stream(messages, tools=tools, **fields), self._loop)

    def close(self) -> None:
        """Stop any running turns, close the journal, and end the engine if this client started one."""
        if not self._loop.is_closed:
            self._loop.run(self._client.aclose)
            self._loop.close()

    def __enter__(self) -> Self:
        self._prepare()
        try:
            self._loop.run(self._client.__aenter__)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prepare(self) -> None:
        """Download the model in the caller's thread, where Ctrl-C can stop that."""
        self._client._prepared()


class _LoopThread:
    """An event loop in a thread of its own, which is started when it is first needed."""

    def __init__(self) -> None:
        self.is_closed = False
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="toolspeak", daemon=True)

    def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run a coroutine on the loop and wait for it. If the wait is interrupted, the coroutine is cancelled."""
        with self._lock:
            if self.is_closed:
                raise RequestError(CLOSED)
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread.start()
            future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        with self._lock:
            was_closed, self.is_closed = self.is_closed, True
        if self._loop and not was_closed:
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    def _serve(self) -> None:
        loop = self._loop
        assert loop
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(self._stop.wait())
