"""Berkeley's function-calling questions, greedy, through toolspeak and through the same engine's own endpoint.

The engine reads each prompt once before either is asked. A cached prompt gives slightly different logits than a fresh
one, which would otherwise pass for a difference between the two.
"""

import json
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks.bfcl_questions import SHARES, questions
from benchmarks.paired import PATIENCE, engine_at, engine_options, recorded_replies
from tests.support.gateway import Gateway, gateway_for

SIDES = ("toolspeak", "engine")


def calls_in(reply):
    """An error counts as no call, and arguments that are not JSON as none at all."""
    calls = []
    for choice in reply.get("choices", ()):
        for function in (call["function"] for call in choice["message"].get("tool_calls") or ()):
            try:
                calls.append((function["name"], json.loads(function["arguments"])))
            except ValueError:
                calls.append((function["name"], None))
    return calls


def is_right(question, reply):
    return "choices" in reply and question.is_answered_by(calls_in(reply))


def ask_both(question, gateway, engine, key, fields):
    request = {"messages": question.messages, "tools": question.tools, "temperature": 0, **fields}
    headers = {"Authorization": f"Bearer {key}"}
    engine.http("/v1/chat/completions", request | {"max_tokens": 1}, headers)
    theirs = engine.http("/v1/chat/completions", request, headers).json
    ours = gateway.http("/v1/chat/completions", request).json
    turn = gateway.http(f"/turns/{gateway.http('/turns?limit=1').json[0]['id']}").json
    notes = {name: turn[name] for name in ("output", "diagnostics")}
    return {"toolspeak": ours | notes, "engine": theirs}


def report(asked, replies):
    print("| Category | Questions | Right, toolspeak | Right, engine | Valid calls, toolspeak | Valid calls, engine |")
    for category in (*SHARES, "All"):
        own = [question for question in asked if category in (question.category, "All")]
        right = [sum(is_right(question, replies[question.id][side]) for question in own) for side in SIDES]
        valid = [[q.is_valid(call) for q in own for call in calls_in(replies[q.id][side])] for side in SIDES]
        cells = [category, len(own), *right, *(f"{sum(verdicts)} of {len(verdicts)}" for verdicts in valid)]
        print(f"| {' | '.join(map(str, cells))} |")
    for side in SIDES:
        count = sum(q.has_undeclared_keys(call) for q in asked for call in calls_in(replies[q.id][side]))
        print(f"Calls with a key that their tool does not declare, {side}: {count}")
    for question in asked:
        both = [replies[question.id][side] for side in SIDES]
        if len({json.dumps(["choices" in reply, calls_in(reply)], sort_keys=True) for reply in both}) > 1:
            print(f"\n{question.id}")
            for side, reply in zip(SIDES, both, strict=True):
                verdict, read = "right" if is_right(question, reply) else "wrong", reply.get("usage", {})
                notes = [note["kind"] for note in reply.get("diagnostics", ())]
                said = json.dumps(reply.get("error") or calls_in(reply), ensure_ascii=False)
                print(f"  {side}, {verdict}, {read.get('prompt_tokens')} prompt tokens: {said:.600}", *notes)


@click.command(help=__doc__)
@engine_options
@click.option("--questions", "count", default=300, show_default=True)
@click.option("--max-tokens", default=512, show_default=True, help="Raise it for a model that reasons.")
@click.option("--tuning", is_flag=True, help="Ask the other half of the questions, from which no figure is reported.")
@click.option("--record", type=click.Path(path_type=Path), help="Keep each reply in this file, and go on from it.")
def main(url, key, model, count, max_tokens, tuning, record):
    asked, fields = questions(count, tuning), {"max_tokens": max_tokens, **({"model": model} if model else {})}
    with ExitStack() as stack:
        url = stack.enter_context(engine_at(url))
        gateway = Gateway(stack.enter_context(gateway_for(url, engine_key=key)).url, patience=PATIENCE)
        engine = Gateway(url, patience=PATIENCE)
        replies = recorded_replies(asked, lambda question: ask_both(question, gateway, engine, key, fields), record)
    report(asked, replies)


if __name__ == "__main__":
    main()
