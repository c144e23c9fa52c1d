"""Lets the command be run as `python -m toolspeak`."""

from toolspeak.cli import main

main(prog_name="toolspeak")
