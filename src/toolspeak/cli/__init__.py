"""The command line. Results go to standard output, and everything else to standard error."""

import logging
import sys
from typing import Any

import click

from toolspeak.cli.check.command import check
from toolspeak.cli.config import config
from toolspeak.cli.demo import demo
from toolspeak.cli.export import export
from toolspeak.cli.launch.command import launch
from toolspeak.cli.learn import learn
from toolspeak.cli.parse import parse
from toolspeak.cli.render import render
from toolspeak.cli.serve import serve
from toolspeak.errors import ToolspeakError


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        log = logging.getLogger("toolspeak")
        log.handlers = [logging.StreamHandler(sys.stderr)]
        log.setLevel(logging.INFO)
        try:
            return super().invoke(context)
        except ToolspeakError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, commands=[launch, serve, demo, config, check, export, parse, render, learn])
@click.version_option(package_name="toolspeak")
def main() -> None:
    """Dependable reasoning and tool calling for open-weight models."""
