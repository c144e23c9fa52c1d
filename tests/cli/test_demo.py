import json
import re
import subprocess

import pytest

from tests.support.gateway import Gateway, in_background
from tests.support.processes import COMMAND, with_engine
from tests.support.real_engines import BUILDS
from tests.support.samples import kimi_call, kimi_section
from tests.support.trained import converted_by_toolspeak
from toolspeak import Client
from toolspeak.cli.demo import run_task
from toolspeak.cli.demo_task import DemoTask


def calling(name, **arguments):
    return kimi_section(kimi_call(name, json.dumps(arguments)))


def steps_to_the_answer(task):
    order, home = re.search(r"(A\d+).* in (\w+)", task.question).groups()
    return [calling("find_order", order_id=order), calling("get_weather", city=home)]


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        (lambda steps, facts: [*steps, facts], "That is right"),
        (lambda steps, facts: [*steps, "In \x1b[2JAtlantis."], "astray: find_order said"),
        (lambda steps, facts: [steps[0], facts], "astray: it answered before it had a result of get_weather"),
        (lambda steps, facts: [calling("find_order", order_id="0")] * 6, "astray: it had not answered"),
    ],
    ids=["right", "wrong", "guessed", "endless"],
)
def test_the_demo_judges_what_the_model_did(kimi, capsys, script, verdict):
    task = DemoTask(1)
    turns = iter(script(steps_to_the_answer(task), " and ".join(task.facts.values())))
    kimi.engine.script_for = lambda _: next(turns)
    with in_background(kimi.engine.listening()) as url, Client(engine=url) as client:
        run_task(client, task)
    printed = capsys.readouterr().out
    assert verdict in printed and "\x1b" not in printed


@pytest.mark.slow
@pytest.mark.parametrize("build", list(BUILDS)[:2])
@pytest.mark.full
def test_the_starter_picks_its_own_call_and_the_inspector_stays_up(build):
    converted_by_toolspeak()
    with subprocess.Popen(
        [*COMMAND, "demo", "--keep"], env=with_engine(build), stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            printed = ""
            while "inspector" not in printed and (line := demo.stdout.readline()):
                printed += line
            turns = Gateway(re.search(r"inspector is at (\S+)/ ", printed)[1]).http("/turns").json
        finally:
            demo.terminate()
    order = re.search(r"order (A\d+)", printed)[1]
    assert f'Tool call: find_order({{"order_id": "{order}"}})' in printed
    assert (demo.returncode, turns[-1]["calls"][0]) == (0, "find_order")
