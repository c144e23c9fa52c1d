"""What the page says of each way in which a turn can go."""

import subprocess
from contextlib import ExitStack
from hashlib import sha256

import psutil
import pytest
from playwright.sync_api import expect

from tests.support import images
from tests.support.browser import expect_step, inspector
from tests.support.gateway import gateway_for, in_background, scripted_gateway
from tests.support.mishaps import LONG_RULES, MISHAPS, Agent, CachingEngine, played, progress_event
from tests.support.processes import serving
from tests.support.provider_errors import ERRORS
from tests.support.real_engines import ENGINE_KEY, real_engine, wait_until
from tests.support.samples import assistant, user
from tests.support.scripted_engine import Die, Pause
from tests.support.scripted_provider import ScriptedProvider
from tests.support.stand_ins import stand_in
from tests.support.vendor import template
from toolspeak.config import Team
from toolspeak.diagnosis.advice import ADVICE

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", MISHAPS)
def test_each_mishap_marks_its_run_and_step_and_has_a_cause_and_a_cure(browser, name):
    mishap, advice = MISHAPS[name], ADVICE[MISHAPS[name].kind]
    with played(mishap) as gateway, inspector(browser, gateway) as page:
        expect(page.locator("#ending.bad" if advice.is_failure else "#advice")).to_contain_text(mishap.cause)
        expect(page.locator("#advice")).to_contain_text(advice.cure.replace("`", "").partition("{")[0])
        expect(page.locator("#runs .row")).to_have_count(1)
        expect(page.locator("#runs .flag")).to_contain_text("problem")
        expect(page.locator("#steps [aria-selected=true]")).to_contain_text(mishap.kind.replace("-", " "))
        if name in ("long prompt", "refusal", "engine down"):
            expect(page.locator("#facts")).not_to_contain_text("token")


def test_the_empty_page_says_how_to_connect(page, agent):
    url = agent.gateway.url
    for part in (f"{url}/v1", "kimi-k2-thinking", f"toolspeak config codex --url {url}"):
        expect(page.locator("#empty")).to_contain_text(part)
    expect(page.locator("#empty")).not_to_contain_text("--api-key")


def test_a_step_names_its_model_replica_and_team_and_each_model_has_its_own_problems(browser):
    long_name = "unsloth/" + "a-model-with-a-very-long-name-" * 4
    engines = [CachingEngine(name=name) for name in ("small", long_name, long_name)]
    with ExitStack() as stack:
        urls = [stack.enter_context(in_background(engine.listening())) for engine in engines]
        gateway = stack.enter_context(gateway_for(urls, engines[0], keys=[Team("search", "key")]))
        agent = Agent(gateway, headers={"x-api-key": "key"})
        agent.step(agent.call("ls"), model="small")
        for engine in engines[1:]:
            engine.script_for = lambda _: " ".join(map(str, range(99)))
        agent.step(model=long_name, max_tokens=5)
        page = stack.enter_context(inspector(browser, gateway, "key"))
        expect(page.locator("#runs .row")).to_contain_text(f"search · tidebot · small, {long_name} (1 problem)")
        expect(page.locator("#steps .model")).to_have_text(["small", long_name])
        expect(page.locator("#facts")).to_contain_text(f"team search · {long_name} · on 127.0.0.1:")
        expect(page.locator("#runs .when")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        ("xAI, disabled key", "set it as upstream-key under [models.model] in {file},"),
        ("Moonshot, empty balance", "Add credit to the account of the key that is set as upstream-key under"),
        ("Moonshot, rate limit", "Agents wait and retry"),
    ],
)
def test_a_providers_error_gets_its_own_cure_which_names_the_table(browser, tmp_path, error, cure):
    provider, file = ScriptedProvider(), tmp_path / "gateway.toml"
    provider.play(ERRORS[error][1])
    with in_background(provider.listening()) as url:
        file.write_text(f'[models.model]\nupstream = "{url}"\nupstream-key = "stale-key"')
        options = ("--config", file, "--upstream-key", "fresh-key")
        with serving(*options, stderr=subprocess.DEVNULL) as (_, gateway), inspector(browser, gateway) as page:
            gateway.post_chat()
            expect(page.locator("#advice")).to_contain_text(cure.format(file=file))
            expect(page.locator("#turn")).not_to_contain_text("--upstream-key")


def test_reading_the_prompt_is_a_phase_with_progress_and_a_running_clock(page, agent):
    with agent.connected(progress_event(512, 1700), Pause(60)):
        expect(page.locator("#ending")).to_have_text("The engine is reading the prompt, at 512 of 1,700 tokens.")
        expect(page.locator("progress")).to_have_attribute("value", "512")
        facts = page.locator("#facts").text_content()
        expect(page.locator("#facts")).not_to_have_text(facts)
        assert "first token" not in facts


def test_an_identical_retry_is_said_to_be_the_same(page, agent):
    agent.step(["One", Die])
    agent.shell("ls")
    expect_step(page, 2)
    expect(page.locator("#difference")).to_have_text("It is the same as the previous prompt.")


def test_an_image_is_named_by_its_hash(browser):
    engine, image = CachingEngine(), images.picture()
    engine.props["modalities"], engine.scripts = {"vision": True}, ["Red."]
    with scripted_gateway(engine) as gateway, inspector(browser, gateway) as page:
        gateway.chat(messages=[user([images.part("chat", image)])])
        named = f"image/png, {len(image)} bytes, SHA-256 {sha256(image).hexdigest()[:16]}"
        expect(page.locator("#images")).to_contain_text(named)


@pytest.mark.parametrize(("how", "said"), [("kill", "was killed"), ("terminate", "was shut down")])
def test_a_turn_that_the_gateway_did_not_live_to_finish(browser, tmp_path, how, said):
    engine, journal = CachingEngine(), tmp_path / "journal"
    with in_background(engine.listening()) as url:
        with serving("--engine", url, "--journal", journal, stderr=subprocess.DEVNULL) as (process, gateway):
            gateway.engine, agent = engine, Agent(gateway)
            agent.shell("ls")
            with agent.connected("One", Pause(60)):
                agent.turns()
                process.terminate()
                wait_until(lambda: gateway.http("/health").status == 503)
                getattr(process, how)()
                process.wait()
        with gateway_for(url, journal=journal) as gateway, inspector(browser, gateway) as page:
            expect_step(page, 2)
            expect(page.locator("#ending.bad")).to_contain_text(said)


def test_the_cache_a_full_context_and_a_crash_on_a_real_engine(browser, build, tmp_path):
    model = stand_in(tmp_path / "m.gguf", template("Kimi-K2-Thinking"), scripts=[["Hello."]])
    rules = {"role": "system", "content": "It is Monday. " + LONG_RULES[:900]}
    history = [rules, user(), assistant(content="Hello."), user("And?")]
    with (
        real_engine(build, model.path, context=2048) as url,
        gateway_for(url, engine_key=ENGINE_KEY, temperature=0) as gateway,
        inspector(browser, gateway) as page,
    ):
        gateway.chat(messages=history[:2])
        usage = gateway.chat(messages=history).usage
        share = 100 * usage.prompt_tokens_details.cached_tokens // usage.prompt_tokens
        expect(page.locator("#facts")).to_contain_text(f"{usage.prompt_tokens:,} prompt tokens, {share}% cached")
        assert share > 90 and not page.locator(".advice").count()

        rules["content"] = rules["content"].replace("Monday", "Friday")
        gateway.chat(messages=history)
        expect(page.locator("#advice")).to_contain_text("The prompt changed at character")

        gateway.chat(messages=history, ignore_eos=True)
        expect(page.locator("#ending.bad")).to_contain_text("The context of 2,048 tokens filled up")

        (engine,) = (child for child in psutil.Process().children() if str(model.path) in child.cmdline())
        with gateway.openai.chat.completions.create(
            model="any", messages=history, stream=True, extra_body={"ignore_eos": True}
        ):
            engine.kill()
            expect(page.locator("#ending.bad")).to_contain_text("The engine broke off")
        gateway.post_chat(messages=history)
        expect(page.locator("#ending.bad")).to_contain_text("could not take the request")
        expect(page.locator("#runs .row")).to_have_count(1)
