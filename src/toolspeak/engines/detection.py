"""Finds out which kind of engine is at an address."""

from toolspeak.engines.http import EngineClient
from toolspeak.engines.llama import LlamaServer, Props
from toolspeak.engines.protocol import Engine
from toolspeak.errors import SetupError


async def detect_engine(client: EngineClient) -> Engine:
    if await client.optional("/props", Props):
        return LlamaServer(client)
    raise SetupError(f"the server at {client.url} is not a llama-server: it has no /props")
