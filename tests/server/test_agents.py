"""Real agents, against a scripted engine that writes raw Kimi text."""

import json
from base64 import b64decode
from io import BytesIO
from itertools import pairwise

import PIL.Image
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from tests.support.agents import UNATTENDED, run_agent
from tests.support.browser import chromium, inspector
from tests.support.gateway import gateway_for, scripted_gateway
from tests.support.images import picture
from tests.support.real_engines import ENGINE_KEY, real_engine
from tests.support.samples import CALL_END, SECTION, kimi_call, kimi_section
from tests.support.schemas import fits
from tests.support.scripted_engine import ScriptedEngine
from tests.support.stand_ins import random_kimi
from tests.support.vendor import template
from toolspeak.cli import main
from toolspeak.runtime import runtime

pytestmark = pytest.mark.agents

AGENTS = ["codex", "claude-code", "opencode", "openhands", "kimi-code", "qwen-code", "pi"]
COPY = "cat note.txt note.txt > twice.txt"


def calls_of(agent, note):
    """How each agent writes a file, and then runs a command."""
    return {
        "codex": [("exec_command", {"cmd": "echo héllo > note.txt"}), ("exec_command", {"cmd": COPY})],
        "claude-code": [("Write", {"content": "héllo\n", "file_path": note}), ("Bash", {"command": COPY})],
        "opencode": [
            ("write", {"filePath": note, "content": "héllo\n"}),
            ("bash", {"command": COPY, "description": "Copy"}),
        ],
        "kimi-code": [("Write", {"path": note, "content": "héllo\n"}), ("Bash", {"command": COPY})],
        "qwen-code": [
            ("write_file", {"file_path": note, "content": "héllo\n"}),
            ("run_shell_command", {"command": COPY}),
        ],
        "pi": [("write", {"path": note, "content": "héllo\n"}), ("bash", {"command": COPY})],
        "openhands": [
            ("file_editor", {"command": "create", "path": note, "file_text": "héllo\n", "security_risk": "LOW"}),
            ("terminal", {"command": COPY, "security_risk": "LOW"}),
        ],
    }[agent]


def block(name, arguments, number=0):
    return kimi_section(kimi_call(name, json.dumps(arguments, ensure_ascii=False), number))


@pytest.fixture
def live():
    engine = ScriptedEngine(template("Kimi-K2-Thinking"), name="local")
    with scripted_gateway(engine, live_arguments=True) as gateway:
        yield gateway


@pytest.fixture
def gateway():
    # With this name no agent replays reasoning on account of the model being known to it.
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking"), name="local")) as gateway:
        yield gateway


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_writes_a_file_and_runs_a_command(gateway, tmp_path, agent):
    write, run = (block(*call, number) for number, call in enumerate(calls_of(agent, str(tmp_path / "work/note.txt"))))
    gateway.engine.play(f"<think>Write it.{write}", "<think>Now copy it.", run, "<think>Both ran.</think>All done.")
    assert "All done." in run_agent(agent, gateway, tmp_path)
    assert (tmp_path / "work/twice.txt").read_text() == "héllo\n" * 2
    first, second, _, last = gateway.engine.prompts
    assert second.startswith(f"{first}<think>Write it.</think>{write}")
    assert last.startswith(f"{second}<think>Now copy it.</think>{run}")


@pytest.mark.parametrize("agent", ["codex", "claude-code", "opencode"])
def test_side_requests_are_runs_of_their_own_and_the_page_shows_the_agents_run(tmp_path, agent, monkeypatch):
    monkeypatch.setitem(UNATTENDED, "opencode", ["run", "--pure"])  # Without --title, it asks the model for one.
    engine, journal = ScriptedEngine(template("Kimi-K2-Thinking"), name="local"), tmp_path / "journal"
    with scripted_gateway(engine, journal=journal) as gateway, chromium() as browser:
        calls = calls_of(agent, str(tmp_path / "work/note.txt"))
        scripts = [*(block(*call, number) for number, call in enumerate(calls)), "All done."]
        engine.script_for = lambda prompt: scripts.pop(0) if "tool_declare" in prompt else "A title"
        with inspector(browser, gateway) as page:
            run_agent(agent, gateway, tmp_path)
            expect(page.locator("#runs [aria-selected=true]")).to_contain_text("3 steps")
            expect(page.locator("#runs .row")).to_have_count(2 if agent == "opencode" else 1)
            page.locator("#steps .row").first.click()
            expect(page.locator(".result")).to_have_count(1)
    exported = CliRunner().invoke(main, ["export", str(journal)])
    (run,) = (run for line in exported.stdout.split("\n")[:-1] if (run := json.loads(line))["tools"])
    steps = [message["role"] for message in run["messages"] if message["role"] in ("assistant", "tool")]
    assert steps == ["assistant", "tool", "assistant", "tool", "assistant"] and "Warning" not in exported.stderr


@pytest.mark.parametrize("ending", ["cut", "broken"])
@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_runs_a_live_call_but_not_one_that_lacks_its_last_brace(live, tmp_path, agent, ending):
    name, arguments = calls_of(agent, "")[1]
    key = next(iter(arguments))
    whole, unfinished = (json.dumps({**arguments, key: f"touch {file}"}) for file in ("whole", "unfinished"))
    at_the_limit = b'data: {"stop": true, "stop_type": "limit"}\n\n'
    begun = SECTION + kimi_call(name, unfinished, 1).removesuffix("}" + CALL_END)
    scripts = [kimi_section(kimi_call(name, whole)), [begun, at_the_limit if ending == "cut" else " oops" + CALL_END]]
    live.engine.script_for = lambda _: scripts.pop(0) if scripts else "All done."
    run_agent(agent, live, tmp_path, may_fail=True)
    assert not scripts and (tmp_path / "work/whole").exists() and not (tmp_path / "work/unfinished").exists()


@pytest.mark.parametrize(
    ("agent", "name", "key"),
    [
        ("codex", "view_image", "path"),
        ("claude-code", "Read", "file_path"),
        ("opencode", "read", "filePath"),
        ("kimi-code", "ReadMediaFile", "path"),
        ("qwen-code", "read_file", "file_path"),
        ("pi", "read", "path"),
    ],
)
def test_an_image_that_an_agent_opens_reaches_the_engine(tmp_path, agent, name, key):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/a.png").write_bytes(picture())
    engine = ScriptedEngine(template("Kimi-K2-Thinking"), name="local")
    engine.props["modalities"] = {"vision": True}
    with scripted_gateway(engine) as gateway:
        engine.play(block(name, {key: str(tmp_path / "work/a.png")}), "All done.")
        run_agent(agent, gateway, tmp_path)
    (sent,) = engine.requests[1]["prompt"]["multimodal_data"]
    assert PIL.Image.open(BytesIO(b64decode(sent))).convert("RGB").getpixel((5, 5))[0] > 240


def test_codex_makes_three_hundred_calls(gateway, tmp_path):
    turns = [
        f"<think>Step {n}.</think>" + block("exec_command", {"cmd": f"echo {n} >> log", "login": False}, n)
        for n in range(300)
    ]
    gateway.engine.play(*turns, "All done.")
    assert "All done." in run_agent("codex", gateway, tmp_path, seconds=900)
    assert (tmp_path / "work/log").read_text().split() == list(map(str, range(300)))
    steps = zip(pairwise(gateway.engine.prompts), turns, strict=True)
    assert all(following.startswith(prompt + turn) for (prompt, following), turn in steps)


def test_codex_applies_a_patch_through_its_custom_tool(gateway, tmp_path):
    patch = "*** Begin Patch\n*** Add File: new.txt\n+patched\n*** End Patch\n"
    gateway.engine.play(block("apply_patch", {"input": patch}), "All done.")
    run_agent("codex", gateway, tmp_path)
    assert (tmp_path / "work/new.txt").read_text() == "patched\n"


def test_aider_edits_a_file_at_the_vendors_temperature(gateway, tmp_path):
    gateway.engine.play("<think>Write it.</think>note.txt\n```\n<<<<<<< SEARCH\n=======\nhéllo\n>>>>>>> REPLACE\n```\n")
    assert "Unknown context window" not in run_agent("aider", gateway, tmp_path)
    assert (tmp_path / "work/note.txt").read_text() == "héllo\n"
    assert [request["temperature"] for request in gateway.engine.requests] == [1.0]


def test_claude_code_loads_a_deferred_tool_without_losing_the_prefix(gateway, tmp_path):
    gateway.engine.play(block("ToolSearch", {"query": "select:NotebookEdit", "max_results": 1}), "All done.")
    run_agent("claude-code", gateway, tmp_path)
    first, second = gateway.engine.prompts
    assert second.startswith(first) and "notebook_path" in second.removeprefix(first)


@pytest.mark.parametrize("agent", ["claude-code", "opencode"])
def test_an_agents_own_tools_load_on_real_engines(gateway, tmp_path, monkeypatch, build, agent):
    records = []
    monkeypatch.setattr(runtime, "log_turn", records.append)
    with scripted_gateway(gateway.engine) as capturing:
        gateway.engine.play("All done.")
        run_agent(agent, capturing, tmp_path, variables={"ENABLE_TOOL_SEARCH": "false"})
    tools, model = records[0].tools, random_kimi(tmp_path / "random.gguf")
    assert len(tools) >= 9
    fields = {"tools": tools, "logit_bias": model.brief(), "seed": 1, "max_tokens": 4000}
    with real_engine(build, model.path) as url, gateway_for(url, engine_key=ENGINE_KEY) as real:
        for function, choice in [(None, "required"), *((tool["function"], tool) for tool in tools)]:
            call = real.chat(tool_choice=choice, **fields).choices[0].message.tool_calls[0].function
            assert function is None or fits(function["parameters"], json.loads(call.arguments))
    assert not {"grammar-ignored", "grammar-refused"} & {kind for record in records for kind in record.summary.repairs}
