"""What each agent must be told: the real context size, and to wait for a slow machine."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass

_HOUR = 3600


@dataclass(frozen=True)
class Served:
    url: str
    key: str
    model: str = "kimi-k2-thinking"
    context: int = 131_072
    output: int = 32_768
    temperature: float = 1.0


@dataclass(frozen=True)
class Agent:
    settings: Callable[[Served], str]
    usage: str


def _exports(**variables: object) -> str:
    return "\n".join(f"export {name}={shlex.quote(str(value))}" for name, value in variables.items())


def _codex(served: Served) -> str:
    def table(**fields: object) -> str:
        return "\n".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items())

    general = table(
        model=served.model,
        model_provider="toolspeak",
        model_context_window=served.context,
        show_raw_agent_reasoning=True,
        web_search="disabled",
    )
    provider = table(
        name="toolspeak",
        base_url=f"{served.url}/v1",
        wire_api="responses",
        experimental_bearer_token=served.key,
        stream_idle_timeout_ms=_HOUR * 1000,
    )
    return f"{general}\n\n[model_providers.toolspeak]\n{provider}"


def _claude_code(served: Served) -> str:
    return _exports(
        ANTHROPIC_BASE_URL=served.url,
        ANTHROPIC_API_KEY=served.key,
        ANTHROPIC_MODEL=served.model,
        CLAUDE_CODE_MAX_CONTEXT_TOKENS=served.context,
        CLAUDE_CODE_MAX_OUTPUT_TOKENS=served.output,
        CLAUDE_CODE_ATTRIBUTION_HEADER=0,
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1,
        API_TIMEOUT_MS=_HOUR * 1000,
        CLAUDE_STREAM_IDLE_TIMEOUT_MS=_HOUR * 1000,
    )


def _opencode(served: Served) -> str:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{served.url}/v1", "apiKey": served.key, "headerTimeout": False, "chunkTimeout": False},
        "models": {
            served.model: {
                "tool_call": True,
                "reasoning": True,
                "limit": {"context": served.context, "output": served.output},
            }
        },
    }
    return json.dumps({"model": f"toolspeak/{served.model}", "provider": {"toolspeak": provider}}, indent=2)


def _openhands(served: Served) -> str:
    return _exports(
        LLM_MODEL=f"openai/{served.model}",
        LLM_BASE_URL=f"{served.url}/v1",
        LLM_API_KEY=served.key,
        LLM_MAX_INPUT_TOKENS=served.context,
        LLM_MAX_OUTPUT_TOKENS=served.output,
        LLM_TIMEOUT=_HOUR,
    )


def _roo_code(served: Served) -> str:
    limits = {"contextWindow": served.context, "maxTokens": served.output}
    profile = {
        "id": "toolspeak",
        "apiProvider": "openai",
        "openAiBaseUrl": f"{served.url}/v1",
        "openAiApiKey": served.key,
        "openAiModelId": served.model,
        "openAiCustomModelInfo": {**limits, "supportsImages": False, "supportsPromptCache": False},
        # Roo Code would send 0, at which reasoning models repeat themselves.
        "modelTemperature": served.temperature,
    }
    profiles = {"currentApiConfigName": "toolspeak", "apiConfigs": {"toolspeak": profile}}
    return json.dumps({"providerProfiles": profiles}, indent=2)


AGENTS = {
    "codex": Agent(_codex, "Put this in ~/.codex/config.toml."),
    "claude-code": Agent(_claude_code, "Run these lines in your shell, then start claude."),
    "opencode": Agent(_opencode, "Save this as opencode.json, in your project or in ~/.config/opencode."),
    "openhands": Agent(_openhands, "Run these lines in your shell; the SDK reads them with LLM.load_from_env()."),
    "roo-code": Agent(
        _roo_code,
        "Save this to a file and load it with Import in Roo Code's settings. "
        f'In the settings of VS Code, set "roo-cline.apiRequestTimeout": {_HOUR}.',
    ),
}
