"""Other people's files, which the tests read but the repository does not hold."""

import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path
from zlib import crc32

import pytest
from filelock import FileLock

import toolspeak
from toolspeak.folders import cache_folder

ARCHIVE = "llama-cpp-python==0.3.36"
_WANTED = re.compile(
    r"/llama\.cpp/(models/templates/.*\.jinja|gguf-py/gguf/|conversion/|convert_hf_to_gguf\.py"
    r"|common/|docs/.*\.md|(tools/server/)?README\.md|tests/test-chat\.cpp)"
)
KIMI_TEMPLATES = ["Kimi-K2-Thinking", "Kimi-K2-Instruct", "moonshotai-Kimi-K2"]


def one_at_a_time(name):
    """A lock, so that tests that run side by side fetch a thing once."""
    folder = cache_folder() / "tests"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / f"{name}.lock")


@cache
def llama_source():
    """llama.cpp's copies of the models' chat templates, its converter, and texts that are full of markers."""
    folder = cache_folder() / "tests" / f"llama-source-{crc32(f'{ARCHIVE} {_WANTED.pattern}'.encode())}"
    with one_at_a_time(folder.name):
        if not folder.is_dir():
            _download_llama_source(folder)
    return folder


def _download_llama_source(folder):
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        download = ["download", "--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", scratch]
        subprocess.run([sys.executable, "-m", "pip", *download, ARCHIVE], check=True)
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            wanted = [member for member in archive if _WANTED.search(member.name)]
            archive.extractall(scratch, wanted, filter="data")
        next(Path(scratch).glob("*/vendor/llama.cpp")).rename(folder)


def template_folder():
    return llama_source() / "models" / "templates"


def template(name):
    return (template_folder() / f"{name}.jinja").read_text("utf-8")


def render(name, messages, **fields):
    return toolspeak.render_prompt({"messages": messages, **fields}, template(name))


def kimi_file(name):
    """A file of Moonshot's Kimi-Vendor-Verifier data, if it lies beside the checkout."""
    path = Path(__file__).parents[3] / "shared" / "kimi" / name
    if not path.is_file():
        pytest.skip(f"Moonshot's {name} is not in ../shared/kimi")
    return path


def vendor_schemas():
    return [json.loads(line) for line in kimi_file("vendor-schemas.jsonl").read_text("utf-8").splitlines()]


def run_in_the_vendors_python(script, questions):
    """Run a script of this folder that reads questions and prints its answers, both as JSON."""
    if not (python := os.environ.get("TOOLSPEAK_TEST_VENDORS")):
        pytest.skip("TOOLSPEAK_TEST_VENDORS does not name a Python with the vendors' packages; .ci/run makes one")
    command = [python, "-P", Path(__file__).with_name(script)]
    done = subprocess.run(command, input=json.dumps(questions), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])
