"""How soon the inspector can be used with 5,000 turns in the journal, how soon a step opens, and how long a search
takes. The times are by the wall clock.
"""

import random
import subprocess
import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

from benchmarks.progress import counted
from tests.support.browser import chromium
from tests.support.gateway import in_background
from tests.support.mishaps import Agent, CachingEngine
from tests.support.processes import serving
from tests.support.services import Postgres

RUNS = (*[100] * 40, 1000)
SOURCE = "def tide(harbor):\n    return 4.1\n"
UNTIL_DRAWN = """async (id) => {
    const start = id ? performance.now() : 0;
    if (id) location.hash = `turn=${id}`;
    const isShown = () => document.getElementById("output") && (!id || document.getElementById("link").text === id);
    do await new Promise(requestAnimationFrame); while (!isShown());
    return performance.now() - start;
}"""


def measure(journal):
    engine = CachingEngine()
    options = {"stderr": subprocess.DEVNULL}
    with (
        in_background(engine.listening()) as url,
        serving("--engine", url, "--journal", journal, **options) as (_, gateway),
    ):
        gateway.engine = engine
        for number, steps in enumerate(counted(RUNS, "Runs")):
            agent = Agent(gateway, f"Task {number}")
            for step in range(steps):
                agent.shell(f"cat src/part{step}.py", SOURCE * (300 if step % 10 == 0 else 10))
                if step % 50 == 49:
                    del agent.history[2:-2]  # The agent compacts its history.
        for text in ("nowhere to be found", "part77.py", "return 4.1"):
            address = "/turns?" + urlencode({"q": text})
            times = timeit.repeat(partial(gateway.http, address), number=1, repeat=7)
            found, usual, most = len(gateway.http(address).json), median(times) * 1000, max(times) * 1000
            print(f"A search that finds {found:,} steps takes {usual:.0f} ms, at most {most:.0f}")
        with chromium() as browser:
            loads = []
            for _ in range(5):
                page = browser.new_page(viewport={"width": 1280, "height": 860})
                page.goto(gateway.url, wait_until="commit")
                loads.append(page.evaluate(UNTIL_DRAWN))
                if len(loads) < 5:
                    page.close()
            opens = [page.evaluate(UNTIL_DRAWN, turn["id"]) for turn in random.Random(0).sample(agent.turns(), 40)]
    print(f"With {sum(RUNS):,} turns, the first step is drawn after {median(loads):.0f} ms, at most {max(loads):.0f}")
    print(f"Another step opens in {median(opens):.0f} ms, at most {max(opens):.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder)) as postgres:
        for name, journal in (("SQLite", Path(folder, "journal.db")), ("PostgreSQL", postgres.new_database())):
            print(name)
            measure(journal)
