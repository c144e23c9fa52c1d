import asyncio
import json
import logging
from collections.abc import AsyncIterator
from typing import Any

import click

from toolspeak.cli.demo_task import TOOLS, DemoTask
from toolspeak.text import printable

MOST_STEPS = 6
_MOST_TOKENS = 200


@click.command()
@click.option("--keep", is_flag=True, help="Stay up afterwards, so that the run can be seen in the inspector.")
def demo(keep: bool) -> None:
    """Start the starter model behind a gateway, and let it do a task with tools."""
    from toolspeak.config import Config
    from toolspeak.server.launch import run_until_signalled, running

    gateway = running(Config(ctx_size=4096, port=0))

    async def run() -> None:
        async with gateway as url:
            # A turn's line of log would land in the middle of what the model is saying.
            logging.getLogger("toolspeak").setLevel(logging.WARNING)
            await run_task(url, DemoTask())
            if keep:
                click.echo(f"\nThe inspector is at {url}/ and the APIs are at {url}/v1. Press Ctrl+C to stop.")
                await asyncio.Event().wait()

    run_until_signalled(run())


async def run_task(url: str, task: DemoTask) -> None:
    click.echo(f"\nTools:     {', '.join(tool['function']['name'] for tool in TOOLS)}\nUser:      {task.question}")
    history: list[dict[str, Any]] = [{"role": "user", "content": task.question}]
    fault: str | None = f"it had not answered after {MOST_STEPS} steps"
    for _ in range(MOST_STEPS):
        content, calls = await _printed_turn(url, history)
        if not calls:
            fault = task.fault_in(content)
            break
        history.append({"role": "assistant", "content": content, "tool_calls": calls})
        for call in calls:
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            result = task.run(name, arguments)
            click.echo(f"Tool call: {printable(f'{name}({arguments})')}\nResult:    {result}")
            history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    if fault:
        click.echo(f"\nThe model went astray: {fault}. It is a very small one; run the demo again for another task.")
    else:
        click.echo("\nThat is right. The model chose each call itself.")


async def _printed_turn(url: str, history: list[dict[str, Any]]) -> tuple[str, list[dict[str, Any]]]:
    content, calls = "", []
    request = {"messages": history, "tools": TOOLS, "temperature": 0, "max_tokens": _MOST_TOKENS, "stream": True}
    async for delta in _deltas(url, request):
        if text := delta.get("content"):
            click.echo(("" if content else "Model:     ") + printable(text, also="\n"), nl=False)
            content += text
        calls += delta.get("tool_calls", ())
    if content:
        click.echo()
    return content, calls


async def _deltas(url: str, request: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
    import aiohttp

    async with aiohttp.ClientSession() as session, session.post(f"{url}/v1/chat/completions", json=request) as response:
        if response.status != 200:
            raise click.ClickException((await response.json())["error"]["message"])
        async for line in response.content:
            chunk = json.loads(line[5:]) if line.startswith(b"data: {") else {}
            if "error" in chunk:
                raise click.ClickException(chunk["error"]["message"])
            for choice in chunk.get("choices", ()):
                yield choice["delta"]
