"""`toolspeak demo`: a short tool loop on `Client`, with the starter model."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from toolspeak.cli.demo_task import TOOLS, DemoTask
from toolspeak.client.blocking import Client
from toolspeak.config import Config
from toolspeak.events import ContentDelta, Message
from toolspeak.text import printable

MOST_STEPS = 6
_MOST_TOKENS = 200
_CONTEXT = 4096


@click.command()
@click.option("--keep", is_flag=True, help="Stay up afterwards, so that the run can be seen in the inspector.")
def demo(keep: bool) -> None:
    """Start the starter model, and let it do a task with tools."""
    with TemporaryDirectory(prefix="toolspeak-") as folder:
        journal = Path(folder, "journal.db")
        with Client(ctx_size=_CONTEXT, journal=journal) as client:
            # A turn's line in the log would land in the middle of what the model is saying.
            logging.getLogger("toolspeak").setLevel(logging.WARNING)
            run_task(client, DemoTask())
        if keep:
            _serve(Config(ctx_size=_CONTEXT, journal=journal, port=0))


def run_task(client: Client, task: DemoTask) -> None:
    click.echo(f"\nTools:     {', '.join(tool['function']['name'] for tool in TOOLS)}\nUser:      {task.question}")
    history: list[dict[str, Any]] = [{"role": "user", "content": task.question}]
    fault: str | None = f"it had not answered after {MOST_STEPS} steps"
    for _ in range(MOST_STEPS):
        message = _printed_turn(client, history)
        if not message.tool_calls:
            fault = task.fault_in(message.content)
            break
        history.append(message.to_chat())
        for call in message.tool_calls:
            result = task.run(call.name, call.arguments)
            click.echo(f"Tool call: {printable(f'{call.name}({call.arguments})')}\nResult:    {result}")
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})
    if fault:
        click.echo(f"\nThe model went astray: {fault}. It is a very small one; run the demo again for another task.")
    else:
        click.echo("\nThat is right. The model chose each call itself.")


def _printed_turn(client: Client, history: list[dict[str, Any]]) -> Message:
    label = "Model:     "
    with client.stream(history, tools=TOOLS, temperature=0, max_tokens=_MOST_TOKENS) as stream:
        for event in stream:
            if isinstance(event, ContentDelta):
                click.echo(label + printable(event.text, also="\n"), nl=False)
                label = ""
    if stream.message.content:
        click.echo()
    return stream.message


def _serve(config: Config) -> None:
    from toolspeak.server.launch import serve_until_signalled

    def announce(url: str) -> None:
        click.echo(f"\nThe inspector is at {url}/ and the APIs are at {url}/v1. Press Ctrl+C to stop.")

    serve_until_signalled(config, announce)
