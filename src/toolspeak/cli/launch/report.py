"""What a launch tells the user: its log, which must stay off the agent's screen, and the run's problems at the end."""

import logging
import os
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import click

from toolspeak.errors import SetupError
from toolspeak.folders import state_folder
from toolspeak.journal.record import Summary
from toolspeak.text import printable

_LOGS_KEPT = 20


class LogFile:
    """Sends the log of every library to a new file that only the user can read."""

    def __enter__(self) -> Self:
        folder = state_folder()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for old in sorted(folder.glob("launch-*.log"))[: -_LOGS_KEPT + 1]:
                old.unlink(missing_ok=True)
            descriptor, name = tempfile.mkstemp(".log", time.strftime("launch-%Y%m%d-%H%M%S-"), folder)
        except OSError as error:
            raise SetupError(
                f"cannot write in {folder}: {error.strerror}; XDG_STATE_HOME can name another folder"
            ) from None
        os.close(descriptor)
        self.path = Path(name)
        self._handler = logging.FileHandler(name, encoding="utf-8", errors="backslashreplace")
        self._handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        logging.getLogger().addHandler(self._handler)
        logging.captureWarnings(True)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger().removeHandler(self._handler)
        self._handler.close()

    def leave_the_terminal(self) -> None:
        logging.getLogger("toolspeak").handlers = []


def print_problems(turns: Sequence[Summary], remark: str) -> None:
    """Print the latest cause of each kind of problem, with its cure. `turns` has the oldest first."""
    problems = [problem for turn in turns for problem in turn.problems or ()]
    if problems:
        click.echo(f"\ntoolspeak saw problems in this run. {remark}", err=True)
    counts = Counter(problem.kind for problem in problems)
    # Failures come last, where they are seen first.
    for problem in sorted({each.kind: each for each in problems}.values(), key=lambda each: each.is_failure):
        times = f" This happened {counts[problem.kind]} times." if counts[problem.kind] > 1 else ""
        click.echo(f"- {printable(problem.cause)}{times}\n  {printable(problem.cure)}", err=True)
