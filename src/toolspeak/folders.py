"""The user's folders in which toolspeak keeps files. They are the same on Linux and macOS."""

import os
from pathlib import Path


def _folder(variable: str, usual: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / usual).absolute() / "toolspeak"


def cache_folder() -> Path:
    return _folder("XDG_CACHE_HOME", ".cache")


def data_folder() -> Path:
    return _folder("XDG_DATA_HOME", ".local/share")


def state_folder() -> Path:
    return _folder("XDG_STATE_HOME", ".local/state")


def launch_journal() -> Path:
    return state_folder() / "journal.sqlite"
