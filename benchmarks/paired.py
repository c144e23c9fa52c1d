"""What the benchmarks share that compare two ways of running one model."""

import json
from contextlib import contextmanager
from math import comb

import click

from benchmarks.progress import counted
from tests.support.real_engines import ENGINE_KEY, real_engine
from toolspeak.models.weights import find_weights

PATIENCE = 7200


def engine_options(command):
    for option in (
        click.option("--model", help="Which of the engine's models, if it has several."),
        click.option("--engine-key", "key", default=ENGINE_KEY, help="The engine's key, if it has one."),
        click.option("--engine", "url", help="A running engine. By default the starter model, on the embedded one."),
    ):
        command = option(command)
    return command


@contextmanager
def engine_at(url, context=8192):
    if url:
        yield url.rstrip("/").removesuffix("/v1")
    else:
        with real_engine("embedded", find_weights(None, print).model, context) as started:
            yield started


def recorded_replies(tasks, ask, record):
    """Return what `ask` gives for each task, by its id. Those that the file `record` holds are not asked again."""
    lines = record.read_bytes().splitlines() if record and record.exists() else []
    replies = {entry["id"]: entry for entry in map(json.loads, lines)}
    for task in counted([task for task in tasks if task.id not in replies], "Asked"):
        replies[task.id] = {"id": task.id, **ask(task)}
        if record:
            with record.open("a") as file:
                print(json.dumps(replies[task.id]), file=file)
    return replies


def sign_test(better, worse):
    """Return the chance of a split at least this uneven, if neither side were the better. Ties say nothing."""
    pairs = better + worse
    return min(2 * sum(comb(pairs, count) for count in range(min(better, worse) + 1)) / 2**pairs, 1)
