"""The settings for each agent. Above all they give it the real context size, and make it wait for a slow machine.

`catalog.py` says how they are printed for a user, and how they reach an agent that toolspeak starts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

HOUR = 3600
KEY_VARIABLE = "TOOLSPEAK_KEY"
"""Settings that can name a variable for the gateway's key name this one."""
# Codex has no prompt of its own for a model in a catalog.
_CODEX_INSTRUCTIONS = """\
You are a coding agent, working through the Codex command line in the user's workspace.

Carry the task through to its end before you answer. Look at the code before you change it, keep to its conventions, \
and change only what the task needs. Follow any AGENTS.md that covers the files you touch. Check your work by running \
it or its tests. Never undo changes that you did not make, and do not commit unless you are asked to.

Edit files with the apply_patch tool. Its input looks like this:

*** Begin Patch
*** Update File: path/to/old.py
@@ def a_line_above_the_change():
 a line that stays
-a line to remove
+a line to add
*** Add File: path/to/new.py
+each line of the new file
*** Delete File: path/to/unwanted.py
*** End Patch

When you have finished, say briefly what you changed and what you could not verify."""


@dataclass(frozen=True)
class GatewayFacts:
    url: str
    key: str
    model: str = "kimi-k2-thinking"
    context: int = 131_072
    output: int = 32_768
    temperature: float = 1.0
    modalities: tuple[str, ...] = ("text",)

    @property
    def supports_images(self) -> bool:
        return "image" in self.modalities


Save = Callable[[str, object], str]
"""Saves JSON in a file that settings can point to, and returns the file's path."""
Settings = dict[str, Any]


def codex(served: GatewayFacts, save: Save) -> Settings:
    provider = {
        "name": "toolspeak",
        "base_url": f"{served.url}/v1",
        "wire_api": "responses",
        "experimental_bearer_token": served.key,
        "stream_idle_timeout_ms": HOUR * 1000,
    }
    return {
        "model": served.model,
        "model_provider": "toolspeak",
        "model_context_window": served.context,
        "model_catalog_json": save("codex-catalog", {"models": [_codex_entry(served)]}),
        "show_raw_agent_reasoning": True,
        "web_search": "disabled",
        "model_providers": {"toolspeak": provider},
    }


def _codex_entry(served: GatewayFacts) -> dict[str, object]:
    """Codex offers `apply_patch` only to a model that its catalog has."""
    return {
        "slug": served.model,
        "display_name": served.model,
        "base_instructions": _CODEX_INSTRUCTIONS,
        "apply_patch_tool_type": "freeform",
        "input_modalities": served.modalities,
        "shell_type": "unified_exec",
        "context_window": served.context,
        "truncation_policy": {"mode": "tokens", "limit": min(10_000, served.context // 8)},
        "supported_reasoning_levels": [
            {"effort": effort, "description": effort} for effort in ("low", "medium", "high")
        ],
        "support_verbosity": False,
        "experimental_supported_tools": [],
        "visibility": "list",
        "supported_in_api": True,
        "priority": 0,
    }


def claude_code(served: GatewayFacts, _: Save) -> Settings:
    return {
        "ANTHROPIC_BASE_URL": served.url,
        "ANTHROPIC_API_KEY": served.key,
        "ANTHROPIC_MODEL": served.model,
        # A subagent may name any of Anthropic's models, and the gateway has none of those.
        **{f"ANTHROPIC_DEFAULT_{alias}_MODEL": served.model for alias in ("HAIKU", "SONNET", "OPUS", "FABLE")},
        "CLAUDE_CODE_SUBAGENT_MODEL": served.model,
        "CLAUDE_CODE_SUBAGENT_MODEL_FORCE": 1,
        # Most tools are then described only once the model asks for them, which shortens the first prompt.
        "ENABLE_TOOL_SEARCH": "true",
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": served.context,
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": served.output,
        "CLAUDE_CODE_ATTRIBUTION_HEADER": 0,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
        "API_TIMEOUT_MS": HOUR * 1000,
        "CLAUDE_STREAM_IDLE_TIMEOUT_MS": HOUR * 1000,
    }


def opencode(served: GatewayFacts, _: Save) -> Settings:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{served.url}/v1", "apiKey": served.key, "headerTimeout": False, "chunkTimeout": False},
        "models": {
            served.model: {
                "tool_call": True,
                "reasoning": True,
                "modalities": {"input": served.modalities, "output": ["text"]},
                "limit": {"context": served.context, "output": served.output},
            }
        },
    }
    name = f"toolspeak/{served.model}"
    return {"model": name, "small_model": name, "provider": {"toolspeak": provider}}


def openhands(served: GatewayFacts, _: Save) -> Settings:
    return {
        "LLM_MODEL": f"openai/{served.model}",
        "LLM_BASE_URL": f"{served.url}/v1",
        "LLM_API_KEY": served.key,
        "LLM_MAX_INPUT_TOKENS": served.context,
        "LLM_MAX_OUTPUT_TOKENS": served.output,
        "LLM_TIMEOUT": HOUR,
    }


def roo_code(served: GatewayFacts, _: Save) -> Settings:
    limits = {"contextWindow": served.context, "maxTokens": served.output}
    profile = {
        "id": "toolspeak",
        "apiProvider": "openai",
        "openAiBaseUrl": f"{served.url}/v1",
        "openAiApiKey": served.key,
        "openAiModelId": served.model,
        "openAiCustomModelInfo": {**limits, "supportsImages": served.supports_images, "supportsPromptCache": False},
        # Roo Code would send 0, at which reasoning models repeat themselves.
        "modelTemperature": served.temperature,
    }
    profiles = {"currentApiConfigName": "toolspeak", "apiConfigs": {"toolspeak": profile}}
    return {"providerProfiles": profiles}


def kimi_code(served: GatewayFacts, _: Save) -> Settings:
    return {
        "KIMI_MODEL_NAME": served.model,
        "KIMI_MODEL_PROVIDER_TYPE": "openai",
        "KIMI_MODEL_BASE_URL": f"{served.url}/v1",
        "KIMI_MODEL_API_KEY": served.key,
        "KIMI_MODEL_CAPABILITIES": "thinking,image_in" if served.supports_images else "thinking",
        "KIMI_MODEL_MAX_CONTEXT_SIZE": served.context,
        "KIMI_MODEL_MAX_OUTPUT_SIZE": served.output,
    }


def qwen_code(served: GatewayFacts, _: Save) -> Settings:
    generation = {
        "contextWindowSize": served.context,
        "timeout": HOUR * 1000,
        "streamIdleTimeoutMs": HOUR * 1000,
        "modalities": {"image": served.supports_images},
        "samplingParams": {"max_tokens": served.output},
    }
    model = {
        "id": served.model,
        "envKey": KEY_VARIABLE,
        "baseUrl": f"{served.url}/v1",
        "generationConfig": generation,
    }
    return {
        # Qwen Code would otherwise end any reply after fifteen minutes.
        "env": {KEY_VARIABLE: served.key, "QWEN_STREAM_MAX_LIFETIME_MS": "0"},
        "modelProviders": {"openai": [model]},
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"name": served.model},
    }


def pi(served: GatewayFacts, _: Save) -> Settings:
    # pi would read $NAME as a variable, and run a key that begins with ! as a command.
    key = served.key.replace("$", "$$").replace("!", "$!")
    model = {
        "id": served.model,
        "reasoning": True,
        "input": served.modalities,
        "contextWindow": served.context,
        "maxTokens": served.output,
    }
    provider = {"baseUrl": f"{served.url}/v1", "api": "openai-completions", "apiKey": key, "models": [model]}
    return {"providers": {"toolspeak": provider}}


def aider(served: GatewayFacts, save: Save) -> Settings:
    name = f"openai/{served.model}"
    limits = {"max_input_tokens": served.context, "max_output_tokens": served.output, "max_tokens": served.output}
    return {
        "AIDER_MODEL": name,
        "AIDER_OPENAI_API_BASE": f"{served.url}/v1",
        "AIDER_OPENAI_API_KEY": served.key,
        "AIDER_TIMEOUT": HOUR,
        "AIDER_MODEL_METADATA_FILE": save(
            "aider-metadata",
            {name: {**limits, "litellm_provider": "openai", "mode": "chat", "supports_vision": served.supports_images}},
        ),
        # aider would send a temperature of 0, at which reasoning models repeat themselves.
        "AIDER_MODEL_SETTINGS_FILE": save(
            "aider-settings", [{"name": name, "edit_format": "diff", "use_repo_map": True, "use_temperature": False}]
        ),
    }
