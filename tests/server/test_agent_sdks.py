"""SDKs that count on the server to remember earlier turns."""

import json
import subprocess

import pytest

from tests.support.agents import install_folder
from tests.support.gateway import scripted_gateway
from tests.support.samples import kimi_call, kimi_section
from tests.support.scripted_engine import ScriptedEngine
from tests.support.vendor import template
from toolspeak.apis.responses import state

pytestmark = pytest.mark.agents

VERCEL = """
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";
const execute = async ({ harbor }) => `Ebb at ${harbor}.`;
const tides = tool({ inputSchema: z.object({ harbor: z.string() }), execute });
const run = process.env.STREAM ? streamText : generateText;
const result = await run({ model: openai("local"), prompt: "Tides?", tools: { tides }, stopWhen: stepCountIs(9) });
console.log(await result.text);
"""
OPENAI_AGENTS = """
import asyncio, os
from agents import Agent, Runner, function_tool

@function_tool
def tides(harbor: str) -> str:
    return f"Ebb at {harbor}."

async def main():
    agent = Agent(name="Pilot", instructions="Be brief.", model="local", tools=[tides])
    if not os.environ["STREAM"]:
        return await Runner.run(agent, "Tides?", auto_previous_response_id=True)
    result = Runner.run_streamed(agent, "Tides?", auto_previous_response_id=True)
    async for _ in result.stream_events():
        pass
    return result

print(asyncio.run(main()).final_output)
"""


@pytest.mark.parametrize("manner", ["whole", "streamed", "live"])
@pytest.mark.parametrize("sdk", ["vercel", "openai-agents"])
def test_a_loop_of_three_steps_ends_with_every_turn_in_the_prompt(sdk, manner, tmp_path, monkeypatch):
    install = install_folder()
    command = {
        "vercel": [install / "node/bin/node", "--input-type=module", "--eval", VERCEL],
        "openai-agents": [install / "openai-agents/bin/python", "-I", "-c", OPENAI_AGENTS],
    }[sdk]
    turns = [
        f"<think>Thought {n}.</think>Text {n}." + kimi_section(kimi_call("tides", json.dumps({"harbor": f"H{n}"}), n))
        for n in range(3)
    ]
    resolved, resolve = [], state.whole_history
    monkeypatch.setattr(state, "whole_history", lambda *given: resolved.append(given) or resolve(*given))
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking")), live_arguments=manner == "live") as gateway:
        gateway.engine.play(*turns, "All done.")
        environment = {
            "HOME": str(tmp_path),
            "OPENAI_BASE_URL": f"{gateway.url}/v1",
            "OPENAI_API_KEY": "none",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "STREAM": "" if manner == "whole" else "1",
        }
        done = subprocess.run(command, cwd=install, env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout.strip().endswith("All done."), done.stderr[-2000:]
    *_, before_last, last = gateway.engine.prompts
    assert all(turn in last and f"Ebb at H{n}." in last for n, turn in enumerate(turns))
    assert last.startswith(before_last) and len(resolved) == 3
