"""Finds the program that runs a model, and the model's files. This may download them."""

import logging
import os
import shutil
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from toolspeak.backends.engine.child.process import ChildEngine
from toolspeak.errors import SetupError
from toolspeak.models.weights import find_checkpoint, find_weights

log = logging.getLogger("toolspeak")

_PROJECTOR_OPTIONS = {"-mm", "--mmproj", "-mmu", "--mmproj-url", "--no-mmproj", "--no-mmproj-auto"}


def llama_child(model: str | None, context: int | None, arguments: Sequence[str]) -> ChildEngine:
    """Use llama-server from PATH, or else the embedded engine."""
    server = shutil.which("llama-server")
    if arguments and not server:
        raise SetupError("arguments after -- are for llama-server, which is not on PATH")
    if not (server or find_spec("xllamacpp")):
        raise SetupError(
            "there is no engine to run the model with. Put llama.cpp's llama-server on PATH, "
            "or install toolspeak again with its `embedded` extra."
        )
    wants_projector = _PROJECTOR_OPTIONS.isdisjoint(arguments) and "LLAMA_ARG_MMPROJ" not in os.environ
    weights = find_weights(model, log.info, wants_projector)
    file, projector = str(weights.model), str(weights.projector or "")

    def command(port: int) -> list[str]:
        if server:
            size = ["--ctx-size", str(context)] if context else []
            sight = ["--mmproj", projector] if projector else []
            # toolspeak's own arguments come last, so that they override the user's.
            return [server, "--model", file, *size, *sight, *arguments, "--host", "127.0.0.1", "--port", str(port)]
        script = Path(__file__).with_name("embedded.py")
        return [sys.executable, "-P", str(script), file, str(port), str(context or 0), projector]

    return ChildEngine(weights.model, command, arguments)


def mlx_child(model: str, context: int | None, trusts_its_code: bool) -> ChildEngine:
    if not all(map(find_spec, ("mlx", "mlx_lm", "llguidance"))):
        raise SetupError("--mlx needs mlx-lm and llguidance. Install toolspeak again with its `mlx` extra.")
    folder, name = find_checkpoint(model, log.info), Path(os.path.abspath(model)).name

    def command(port: int) -> list[str]:
        given = [str(folder), name, str(port), str(context or 0), "trust" if trusts_its_code else ""]
        return [sys.executable, "-P", "-m", f"{__package__}.mlx", *given]

    return ChildEngine(folder, command)
