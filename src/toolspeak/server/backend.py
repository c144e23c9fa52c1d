"""Keeps a model ready to serve: waits for its engine, and learns what the engine is running."""

import asyncio
import logging

from toolspeak.engines.child import ChildEngine
from toolspeak.engines.detection import detect_engine
from toolspeak.engines.http import EngineClient
from toolspeak.errors import EngineUnavailableError
from toolspeak.turns.model import ModelOptions, ServedModel, load_model

log = logging.getLogger("toolspeak")

_REPORT_EVERY = 10


class Backend:
    def __init__(self, client: EngineClient, options: ModelOptions, child: ChildEngine | None = None) -> None:
        self._client = client
        self._options = options
        self._child = child
        self._model: ServedModel | None = None

    async def model(self) -> ServedModel:
        if self._model is None:
            raise EngineUnavailableError("the model is still loading")
        return self._model

    async def start(self) -> ServedModel:
        if not self._child:
            return await self._load_when_ready()
        await self._child.start()
        loading, exit_ = asyncio.create_task(self._load_when_ready()), asyncio.create_task(self._child.exited())
        try:
            await asyncio.wait([loading, exit_], return_when=asyncio.FIRST_COMPLETED)
            if loading.done() and loading.exception():
                # A dying engine drops connections before it exits, and its own words say more.
                await asyncio.wait([exit_], timeout=1)
            if exit_.done():
                raise exit_.result()
            return loading.result()
        finally:
            loading.cancel()
            exit_.cancel()

    async def close(self) -> None:
        await self._client.close()
        if self._child:
            await self._child.stop()

    async def _load_when_ready(self) -> ServedModel:
        clock = asyncio.get_running_loop().time
        began = report_at = clock()
        while True:
            try:
                self._model = await load_model(await detect_engine(self._client), self._options)
                return self._model
            except EngineUnavailableError as reason:
                if clock() >= report_at:
                    report_at += _REPORT_EVERY
                    if self._child:
                        log.info(
                            "Loading %s (%d s) %s", self._child.model.name, clock() - began, self._child.latest_line
                        )
                    else:
                        log.info("Waiting (%d s): %s", clock() - began, reason)
            await asyncio.sleep(0.1 if clock() - began < 10 else 1)
