"""A model that reasons runs the demo's task, through toolspeak and through the engine's own endpoint.

The client replays the reasoning. Each turn is greedy, unless a temperature is given.
"""

import json
from contextlib import ExitStack

import click

from benchmarks.bfcl import PATIENCE
from tests.support.gateway import Gateway, gateway_for
from tests.support.real_engines import ENGINE_KEY, real_engine
from tests.support.samples import result, user
from tests.support.trained import SMOLLM3, converted_by_llama_cpp
from toolspeak.cli.demo import MOST_STEPS
from toolspeak.cli.demo_task import TOOLS, DemoTask


def run(server, key, task, fields, cases):
    history = [user(task.question)]
    for step in range(1, MOST_STEPS + 1):
        request = {"messages": history, "tools": TOOLS, **fields}
        reply = server.http("/v1/chat/completions", request, {"Authorization": f"Bearer {key}"}).json
        if "error" in reply:
            return f"an error at step {step}: {reply['error']['message']}"
        message, ending = reply["choices"][0]["message"], reply["choices"][0]["finish_reason"]
        print(f"  Step {step}, {reply['usage']['completion_tokens']} tokens, {ending}: {message}", flush=True)
        if cases:
            print(
                server.http(f"/turns/{server.http('/turns?limit=1').json[0]['id']}/case").text, file=cases, flush=True
            )
        if not (calls := message.get("tool_calls")):
            return "it reached the token limit" if ending == "length" else task.fault_in(message["content"] or "")
        history += [message, *(result(c["id"], task.run(**c["function"])) for c in calls)]
    return f"it had not answered after {MOST_STEPS} steps"


@click.command(help=__doc__)
@click.option("--engine", "url", help=f"A running engine. By default {SMOLLM3}, on the embedded one.")
@click.option("--engine-key", "key", default=ENGINE_KEY, help="The engine's key, if it has one.")
@click.option("--tasks", default=2, show_default=True)
@click.option("--max-tokens", default=600, show_default=True)
@click.option("--fields", default="{}", help="More fields for each request, as JSON.")
@click.option("--cases", type=click.File("a"), help="Add each of toolspeak's turns to this file, as a case.")
def main(url, key, tasks, max_tokens, fields, cases):
    fields = {"temperature": 0, "max_tokens": max_tokens, **json.loads(fields)}
    with ExitStack() as stack:
        url = url or stack.enter_context(real_engine("embedded", converted_by_llama_cpp(SMOLLM3), 8192))
        ours = stack.enter_context(gateway_for(url, engine_key=key)).url
        for seed in range(tasks):
            for name, address, kept in (("toolspeak", ours, cases), ("the engine's endpoint", url, None)):
                print(f"DemoTask {seed + 1} of {tasks}, through {name}", flush=True)
                fault = run(Gateway(address, patience=PATIENCE), key, DemoTask(seed), fields, kept)
                print(f"  Wrong: {fault}" if fault else "  Right", flush=True)


if __name__ == "__main__":
    main()
