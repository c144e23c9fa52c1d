"""Turns what the user gave as MODEL into files on disk, downloading them if need be."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from toolspeak.errors import SetupError
from toolspeak.folders import cache_folder
from toolspeak.models.projector import projector_for

STARTER = "ibm-granite/granite-4.0-350m"
_CONVERTED = {STARTER: "chat_template.jinja", "HuggingFaceTB/SmolLM2-360M-Instruct": "tokenizer_config.json"}
"""The models that toolspeak converts to GGUF itself, each with the file that holds its template."""
DEFAULT_QUANT = "Q4_K_M"
REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?")

_CHECKPOINT_FILES = ["model*.safetensors", "*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py"]
_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")


class Weights(NamedTuple):
    model: Path
    projector: Path | None = None


def find_weights(model: str | None, say: Callable[[str], None], with_projector: bool = True) -> Weights:
    if model is None or model in _CONVERTED:
        return Weights(_converted(model or STARTER, say))
    path = Path(model).expanduser()
    if path.exists():
        # A large model's quants each have a folder, and the projector lies above them.
        has_own_folder = path.parent.name and f"-{path.parent.name}-" in path.name
        folder = path if path.is_dir() else path.parents[1] if has_own_folder else path.parent
        files = path.rglob("*.gguf") if path.is_dir() else {path, *folder.glob("*.gguf")}
        names = [found.relative_to(folder).as_posix() for found in files]
        name = choose_files(names, None, model)[0] if path.is_dir() else path.relative_to(folder).as_posix()
        projector = _projector(name, names) if with_projector else None
        return Weights(_first_part(folder / name), folder / projector if projector else None)
    if model.endswith(".gguf") or not (repository := REPOSITORY.fullmatch(model)):
        raise SetupError(f"there is no file {model}. MODEL is a GGUF file, or a Hugging Face repository[:quant].")
    return _download(repository[1], repository[2], say, with_projector)


def find_checkpoint(model: str, say: Callable[[str], None]) -> Path:
    """Return the folder of a model in Hugging Face's own layout, as MLX takes it."""
    folder = Path(model).expanduser().absolute()
    if not folder.exists() and not model.endswith(".gguf") and (named := REPOSITORY.fullmatch(model)) and not named[2]:
        import huggingface_hub as hub

        say(f"Getting {model}, unless it is in Hugging Face's cache")
        with hub_errors(model):
            folder = Path(hub.snapshot_download(model, allow_patterns=_CHECKPOINT_FILES))
    if not ((folder / "config.json").is_file() and any(folder.glob("*.safetensors"))):
        raise SetupError(
            f"{model} is not a model for MLX, which is a folder or a Hugging Face repository with config.json and "
            "safetensors files. Pass a GGUF model as MODEL, without --mlx."
        )
    return folder


def models_among(names: list[str]) -> dict[str, list[str]]:
    """Group GGUF file names by model, since a large model is split into several files."""
    models: dict[str, list[str]] = {}
    for name in sorted(names):
        if name.endswith(".gguf") and not re.search("mmproj|imatrix", name.rpartition("/")[2]):
            models.setdefault(_PART.sub("", name).removesuffix(".gguf"), []).append(name)
    return models


def choose_files(names: list[str], quant: str | None, where: str) -> list[str]:
    """Return all the files of the one model that `quant` selects."""
    models = models_among(names)
    if not models:
        raise SetupError(f"{where} has no GGUF files. Name a GGUF conversion of the model.")
    if quant is None and len(models) == 1:
        return next(iter(models.values()))
    wanted = re.compile(rf"(^|[-./]){re.escape(quant or DEFAULT_QUANT)}($|[-./])", re.IGNORECASE)
    if not (fits := [model for model in models if wanted.search(model)]):
        raise SetupError(f"{where} has no {quant or DEFAULT_QUANT} model. It has: {', '.join(models)}")
    return models[min(fits, key=len)]


@contextmanager
def hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except SetupError:
        raise
    except Exception as error:  # The hub's errors and those of its HTTP library share no base.
        raise SetupError(f"cannot get {repository} from Hugging Face: {error}") from error


def _first_part(path: Path) -> Path:
    """The engine wants the first part of a split model, and finds the others by name."""
    if not (part := _PART.search(path.name)):
        return path
    parts = [
        path.with_name(f"{path.name[: part.start()]}-{n:05}-of-{part[2]}.gguf") for n in range(1, int(part[2]) + 1)
    ]
    if missing := [each.name for each in parts if not each.is_file()]:
        raise SetupError(f"the model is split into {len(parts)} files, and these are missing: {', '.join(missing)}")
    return parts[0] if parts else path


def _download(repository: str, quant: str | None, say: Callable[[str], None], with_projector: bool) -> Weights:
    import huggingface_hub as hub

    with hub_errors(repository):
        try:
            names = hub.list_repo_files(repository)
        except Exception:
            # Offline, a model that was downloaded before still runs.
            cached = (
                [found for found in hub.scan_cache_dir().repos if found.repo_id == repository] if _has_cache() else []
            )
            names = [
                file.file_path.relative_to(revision.snapshot_path).as_posix()
                for found in cached
                for revision in found.revisions
                for file in revision.files
            ]
            if not names:
                raise
        files = choose_files(names, quant, repository)
        projector = _projector(files[0], names) if with_projector else None
        files += [projector] if projector else []
        say(f"Getting {', '.join(files)} from {repository}")
        paths = [Path(hub.hf_hub_download(repository, name)) for name in files]
        return Weights(_first_part(paths[0]), paths[-1] if projector else None)


def _projector(model: str, names: list[str]) -> str | None:
    return projector_for(model, [files[0] for files in models_among(names).values()], names)


def _has_cache() -> bool:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE).is_dir()


def _converted(repository: str, say: Callable[[str], None]) -> Path:
    converted = cache_folder() / f"{repository.partition('/')[2]}-Q8_0.gguf"
    if not converted.is_file():
        import huggingface_hub as hub

        from toolspeak.models.convert import convert

        say(f"Getting {repository} (about 700 MB, once)")
        names = ("config.json", "tokenizer.json", "model.safetensors", _CONVERTED[repository])
        with hub_errors(repository):
            config, tokenizer, weights, holder = (Path(hub.hf_hub_download(repository, name)) for name in names)
        text = holder.read_text("utf-8")
        template = json.loads(text)["chat_template"] if holder.suffix == ".json" else text
        say("Converting it to GGUF")
        unfinished = converted.with_suffix(f".{os.getpid()}.part")
        try:
            converted.parent.mkdir(parents=True, exist_ok=True)
            convert(config, tokenizer, weights, template, unfinished)
            unfinished.replace(converted)
        except OSError as error:
            raise SetupError(f"cannot write {converted}: {error.strerror}") from error
        finally:
            if unfinished.exists():
                unfinished.unlink()
    return converted
