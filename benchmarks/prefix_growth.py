"""Plays ten steps of oddly spaced calls on each template, and lists those whose prompts do not only grow."""

import logging

from benchmarks.progress import counted
from tests.support.growth import REWRITE_ON_PURPOSE, first_break, templates_with_calls

if __name__ == "__main__":
    logging.disable()
    runs = [(name, thinking) for name in templates_with_calls() for thinking in (True, False)]
    breaks = {run: found for run in counted(runs, "Runs") if (found := first_break(*run))}
    print(f"{len(runs) - len(breaks)} of {len(runs)} runs only grow: {len(runs) // 2} templates, thinking on and off.")
    for (name, thinking), found in breaks.items():
        cause = REWRITE_ON_PURPOSE.get(name, f"NO KNOWN CAUSE: {found}")
        print(f"{name}, thinking {'on' if thinking else 'off'}: {cause}")
