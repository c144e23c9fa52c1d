"""Small trained models, downloaded and converted once."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
import pytest

from tests.support.vendor import llama_source, one_at_a_time
from toolspeak.errors import SetupError
from toolspeak.folders import cache_folder
from toolspeak.models.weights import find_weights

SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def converted_by_toolspeak(repository=None):
    """By default the starter."""
    try:
        with one_at_a_time("starter"):
            return find_weights(repository, print).model
    except SetupError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


def converted_by_llama_cpp(repository):
    name = repository.partition("/")[2]
    folder = cache_folder() / "tests" / name
    with one_at_a_time(name):
        if not folder.is_dir():
            with _converting(repository, folder) as (_, convert):
                convert(f"{name}-Q8_0.gguf", "--outtype", "q8_0")
    return folder / f"{name}-Q8_0.gguf"


def smolvlm():
    """The model's file, with its projector beside it. Images are not enlarged, so each takes one tile and not 17."""
    folder = cache_folder() / "tests" / "smolvlm"
    with one_at_a_time(folder.name):
        if not folder.is_dir():
            with _converting(SMOLVLM, folder) as (source, convert):
                settings = source / "preprocessor_config.json"
                changed = json.loads(settings.read_text()) | {"size": {"longest_edge": 512}}
                settings.unlink()
                settings.write_text(json.dumps(changed))
                convert("smolvlm-Q8_0.gguf", "--outtype", "q8_0")
                convert("mmproj-F32.gguf", "--outtype", "f32", "--mmproj")
    return folder / "smolvlm-Q8_0.gguf"


@contextmanager
def _converting(repository, folder):
    """The block gets a folder of links to the checkpoint, and the converter. `folder` appears only when it is whole."""
    if not (python := os.environ.get("TOOLSPEAK_TEST_VENDORS")):
        pytest.skip("TOOLSPEAK_TEST_VENDORS does not name a Python with torch to convert with; .ci/run makes one")
    try:
        wanted = ["*.json", "*.txt", "*.jinja", "*.safetensors"]
        snapshot = huggingface_hub.snapshot_download(repository, allow_patterns=wanted)
    except Exception as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")
    with tempfile.TemporaryDirectory(dir=llama_source().parent) as scratch:
        source, converted = Path(scratch, "source"), Path(scratch, "converted")
        source.mkdir(), converted.mkdir()
        for file in Path(snapshot).glob("*.*"):
            (source / file.name).symlink_to(file)
        command = [python, llama_source() / "convert_hf_to_gguf.py", source, "--outfile"]
        yield source, lambda *more: subprocess.run([*command, *more], cwd=converted, check=True, capture_output=True)
        converted.rename(folder)
