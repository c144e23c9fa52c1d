"""Finds the projector that a GGUF needs for images, among the files beside it."""

import re
from pathlib import PurePosixPath

_PART = r"-\d{5}-of-\d{5}"
_PRECISION = r"(?:ud-)?(?:i?q\d\w*|tq\d\w*|b?fp?(?:16|32)|mxfp4\w*)"
_NOT_THE_NAME = re.compile(rf"\.gguf$|{_PART}|(?<![a-z0-9])(?:mmproj|model|ggml|{_PRECISION})(?![a-z0-9])")
_BEST_FIRST = (r"(?<!b)f16", "bf16", "q8", "")


def projector_for(model: str, models: list[str], names: list[str]) -> str | None:
    """Choose a projector that has the model's name, or else an unnamed one if all the `models` are quants of this one.

    Another model's projector would keep the engine from starting.
    """
    own, folders = _bare_name(model), PurePosixPath(model).parents
    is_alone = {_bare_name(other) for other in models} <= {own}
    nearby = sorted(name for name in names if is_a_projector(name) and PurePosixPath(name).parent in folders)
    fitting = [name for name in nearby if _bare_name(name) == own] or [
        name for name in nearby if is_alone and not _bare_name(name)
    ]
    return next((name for wanted in _BEST_FIRST for name in fitting if re.search(wanted, name.lower())), None)


def is_a_projector(name: str) -> bool:
    return name.endswith(".gguf") and "mmproj" in PurePosixPath(name).name.lower()


def _bare_name(name: str) -> str:
    return re.sub(r"[\W_]", "", _NOT_THE_NAME.sub("", PurePosixPath(name).name.lower()))
