import json
import signal
import subprocess

import psutil
import pytest
from click.testing import CliRunner

from tests.support.gateway import summary
from tests.support.processes import COMMAND, serving, with_engine
from tests.support.real_engines import fetch, wait_until
from tests.support.samples import TOOLS, kimi_section, user
from tests.support.stand_ins import stand_in
from tests.support.vendor import template, template_folder
from toolspeak.cli import main

SCRIPT = ["<think>", "Hm.", "</think>", "Hello."]


def run(*arguments, input=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=input)


def gone(processes):
    return all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in processes)


def test_parse_reads_files_as_editors_save_them(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps({"tools": TOOLS}), "utf-16")
    output = ("\ufeffHm.</think>é" + kimi_section()).encode()
    done = run(
        "parse", "--format", "kimi-k2", "--tools", tmp_path / "tools.json", "--starts-in", "reasoning", input=output
    )
    message = json.loads(done.stdout)
    assert (message["reasoning"], message["content"], message["finish_reason"]) == ("Hm.", "é", "tool_calls")
    assert message["tool_calls"][0]["arguments"] == '{"harbor": "Ellery"}'


def test_render_prints_the_exact_prompt(tmp_path):
    config = tmp_path / "tokenizer_config.json"
    config.write_text(
        json.dumps({"chat_template": "{{ bos_token }}{{ messages[0].content }}", "bos_token": {"content": "<s>"}})
    )
    request = json.dumps({"messages": [user("é")]})
    assert run("render", "--template", config, input=request).stdout == "<s>é"
    from_gguf = run(
        "render", "--template", stand_in(tmp_path / "m.gguf", template("Kimi-K2-Thinking")).path, input=request
    )
    assert from_gguf.stdout.endswith("é<|im_end|><|im_assistant|>assistant<|im_middle|>")


@pytest.mark.parametrize(
    ("arguments", "given", "cause"),
    [
        (["parse", "--format", "kimi"], "", "'kimi' is not one of"),
        (["parse", "--format", "hermes"], b"\xff\xfe", "not UTF-8"),
        (["render", "--template", "missing.jinja"], "{}", "no template file missing.jinja"),
        (["render", "--template", "KIMI"], "{", "not valid JSON"),
        (["render", "--template", "KIMI"], "{}", "`messages`"),
        (["serve", "missing.gguf"], "", "there is no file missing.gguf"),
        (["serve", "a.gguf", "--engine", "http://127.0.0.1:1"], "", "cannot go with --engine"),
        (["serve", "--engine", "ftp://127.0.0.1"], "", "not an engine's address"),
    ],
)
def test_bad_input_names_its_cause(arguments, given, cause):
    kimi = template_folder() / "Kimi-K2-Thinking.jinja"
    done = run(*(kimi if argument == "KIMI" else argument for argument in arguments), input=given)
    assert done.exit_code and cause in done.stderr and isinstance(done.exception, SystemExit)


@pytest.mark.parametrize(
    "how",
    [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGTERM, signal.SIGKILL],
    ids=lambda how: how.name,
)
@pytest.mark.slow
def test_serve_owns_its_engine_and_leaves_no_process(build, tmp_path, how):
    model = stand_in(tmp_path / "tiny.gguf", template("Kimi-K2-Thinking"), scripts=[SCRIPT])
    with serving(model.path, "--ctx-size", 1024, env=with_engine(build)) as (process, gateway):
        assert summary(gateway.chat()) == ("Hm.", "Hello.", [], "stop")
        assert gateway.http("/v1/models").json["data"][0]["id"] == "tiny"
        children = psutil.Process(process.pid).children(recursive=True)
        (address,) = [c.laddr for child in children for c in child.net_connections() if c.status == "LISTEN"]
        assert address.ip == "127.0.0.1"
        with pytest.raises(OSError, match="401"):
            fetch(f"http://127.0.0.1:{address.port}/completion", {"prompt": "a"}, key="guess")
        process.send_signal(how)
        assert process.wait(20) == (-how if how == signal.SIGKILL else 0)
        assert wait_until(lambda: gone(children), 10)


def test_serve_reports_the_engines_own_error(build, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(b"not a model at all")
    command = [*COMMAND, "serve", tmp_path / "bad.gguf", "--port", "0"]
    done = subprocess.run(command, env=with_engine(build), capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "invalid magic" in done.stderr and "Traceback" not in done.stderr
