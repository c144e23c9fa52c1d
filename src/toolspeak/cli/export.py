"""`toolspeak export`, which writes a journal's runs as Chat messages."""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import click

from toolspeak.config import JournalPlace
from toolspeak.diagnosis import export as exporting
from toolspeak.folders import launch_journal
from toolspeak.journal.opening import read_journal
from toolspeak.journal.record import Summary
from toolspeak.text import counted, printable


def _moment(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        is_the_end_of_a_day = parameter.name == "until" and ":" not in text and len(text) <= len("2026-12-30")
        return (datetime.fromisoformat(text) + timedelta(days=1 if is_the_end_of_a_day else 0)).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{text!r} is not a date such as 2026-12-30 or 2026-12-30T14:00") from None


@dataclass(frozen=True)
class _Selection:
    model: str | None
    since: float | None
    until: float | None
    without_problems: bool
    run: str | None

    def takes(self, turns: Sequence[Summary]) -> bool:
        return (
            (self.model is None or any(self.model in (turn.model, turn.model.split("@")[0]) for turn in turns))
            and (self.run is None or any(self.run.endswith((turn.id, turn.conversation)) for turn in turns))
            and any(self._is_in_time(turn.started) for turn in turns)
            and not (self.without_problems and any(map(exporting.has_problems, turns)))
        )

    def _is_in_time(self, moment: float) -> bool:
        return (self.since is None or moment >= self.since) and (self.until is None or moment < self.until)


@click.command()
@click.argument("journal", type=JournalPlace(), required=False)
@click.option("--model", help="Only runs in which this model wrote a step.")
@click.option("--since", help="Only runs with a step on or after this local date.", metavar="DATE", callback=_moment)
@click.option("--until", help="Only runs with a step on or before this local date.", metavar="DATE", callback=_moment)
@click.option("--without-problems", help="Only runs in which the inspector shows no problem.", is_flag=True)
@click.option("--run", help="Only the run that has this id, or a turn with this id.", metavar="ID")
def export(journal: str | Path | None, **options: Any) -> None:
    """Write a journal's runs as Chat messages.

    Use this for bug reports and for training. Each line of the output is one run, as a JSON object with `messages` and
    `tools`. JOURNAL is the file or the URL that the gateway has as --journal. By default it is the journal of
    `toolspeak launch`. It is only read, so the gateway can keep running.

    \b
    toolspeak export journal.db > runs.jsonl
    toolspeak export --since 2026-12-30 --without-problems > runs.jsonl
    """
    selection, runs, written = _Selection(**options), dict[str, list[Summary]](), 0
    with closing(read_journal(journal or launch_journal())) as opened:
        # Every turn holds the empty text. Unlike a plain listing, a search fails if the journal cannot be read.
        for turn in reversed(opened.search("", sys.maxsize)):
            runs.setdefault(turn.conversation, []).append(turn)
        for conversation in (conversation for conversation, turns in runs.items() if selection.takes(turns)):
            if (run := opened.run(conversation)) and (exported := exporting.export(run)).messages:
                click.echo(exported.line.encode())
                written += 1
                for warning in exported.warnings:
                    click.echo(f"Warning for line {written}, run {conversation}: {printable(warning)}", err=True)
    click.echo(f"Exported {written} of the journal's {counted(len(runs), 'run')}.", err=True)
    models = sorted({turn.model for turns in runs.values() for turn in turns} - {""})
    if selection.model and not written and models:
        click.echo(f"Its models are {printable(', '.join(models))}.", err=True)
