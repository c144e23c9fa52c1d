"""The next step of stuck runs and of sound ones, greedy: from the engine's own endpoint, and with each of the cures.

The engine reads each prompt once before any side is asked, because a cached prompt gives slightly different logits.
"""

import json
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import click

from benchmarks.bfcl import calls_in
from benchmarks.paired import PATIENCE, engine_at, engine_options, recorded_replies, sign_test
from benchmarks.stuck_run_tasks import tasks
from tests.support.gateway import Gateway, gateway_for

SIDES = ("engine", "toolspeak", "--break-loops")


def ask_each(task, endpoints, key, fields):
    request = {"messages": task.messages, "tools": task.tools, "temperature": 0, **fields}
    headers, replies = {"Authorization": f"Bearer {key}"}, {}
    endpoints["engine"].http("/v1/chat/completions", request | {"max_tokens": 1}, headers)
    for side, endpoint in endpoints.items():
        replies[side] = endpoint.http("/v1/chat/completions", request, headers).json
        if side != "engine":
            replies[side]["repairs"] = endpoint.http("/turns?limit=1").json[0]["repairs"]
    return replies


def step_in(reply):
    return (reply["choices"][0]["message"]["content"] or "").strip() if "choices" in reply else "", calls_in(reply)


def report(asked, replies):
    print(
        f"| Run | Runs | {' | '.join(f'Right, {side}' for side in SIDES)} | Cure tried | Changed | Better | Worse | p |"
    )
    for kind, own in groupby(asked, lambda task: task.kind):
        own = list(own)
        steps = [[step_in(replies[task.id][side]) for task in own] for side in SIDES]
        right = [[task.is_right(*step) for task, step in zip(own, each, strict=True)] for each in steps]
        tried = [bool({"announcement", "loop-break"} & set(replies[task.id][SIDES[-1]]["repairs"])) for task in own]
        changed = sum(first != last for first, last in zip(steps[0], steps[-1], strict=True))
        gains = [last - first for first, last in zip(right[0], right[-1], strict=True)]
        better, worse = gains.count(1), gains.count(-1)
        cells = [
            kind,
            len(own),
            *map(sum, right),
            sum(tried),
            changed,
            better,
            worse,
            f"{sign_test(better, worse):.2g}",
        ]
        print(f"| {' | '.join(map(str, cells))} |")
    for task in (task for task in asked if task.kind.startswith("Control")):
        if len({json.dumps(step_in(replies[task.id][side])) for side in SIDES}) > 1:
            print(task.id, *(f"\n  {side}: {step_in(replies[task.id][side])}" for side in SIDES))


@click.command(help=__doc__)
@engine_options
@click.option("--max-tokens", default=256, show_default=True, help="Raise it for a model that reasons.")
@click.option("--tuning", is_flag=True, help="Use other tasks, from which no figure is reported.")
@click.option("--record", type=click.Path(path_type=Path), help="Keep each reply in this file, and go on from it.")
def main(url, key, model, max_tokens, tuning, record):
    asked, fields = list(tasks(tuning)), {"max_tokens": max_tokens, **({"model": model} if model else {})}
    with ExitStack() as stack:
        url = stack.enter_context(engine_at(url))
        gateways = [stack.enter_context(gateway_for(url, engine_key=key, break_loops=on)).url for on in (False, True)]
        endpoints = {side: Gateway(at, patience=PATIENCE) for side, at in zip(SIDES, (url, *gateways), strict=True)}
        replies = recorded_replies(asked, lambda task: ask_each(task, endpoints, key, fields), record)
    report(asked, replies)


if __name__ == "__main__":
    main()
