"""Finds out which kind of engine is at an address."""

from typing import Any

from toolspeak.engines.http import EngineClient
from toolspeak.engines.llama import LlamaServer, Props
from toolspeak.engines.protocol import Engine
from toolspeak.engines.sglang import Sglang
from toolspeak.engines.token_ids import Cards
from toolspeak.engines.vllm import Vllm
from toolspeak.errors import SetupError


async def detect_engine(client: EngineClient) -> Engine:
    if props := await client.optional("/props", Props):
        if props.role == "router":
            raise SetupError(f"the llama-server at {client.url} is a router of several models; start one with -m MODEL")
        return LlamaServer(client, is_ik=props.n_ctx is not None)
    card = next(iter((await client.optional("/v1/models", Cards) or Cards([])).data), None)
    owner = card.owned_by if card else ""
    if owner == "sglang" or (owner != "vllm" and await client.optional("/model_info", dict[str, Any]) is not None):
        return Sglang(client)
    if card and (owner == "vllm" or card.max_model_len):
        return Vllm(client)
    raise SetupError(f"the server at {client.url} is not llama-server, ik_llama.cpp, vLLM or SGLang")
