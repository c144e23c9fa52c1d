"""Finding things in a run of 900 steps. TOOLSPEAK_TEST_SCREENSHOTS names a folder for pictures of it."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from tests.support.browser import expect_step, inspector
from tests.support.gateway import scripted_gateway
from tests.support.mishaps import Agent, CachingEngine
from tests.support.samples import CASES, TOOLS, kimi_call
from tests.support.scripted_engine import Pause
from toolspeak.cli import main

pytestmark = pytest.mark.slow

KEY = {"x-api-key": "key"}
HOSTILE = "<script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>"
SOURCE = "def tide(harbor):\n    return 4.1\n"


def take_step(agent, step):
    if step == 42:
        agent.step(f"<think>{HOSTILE}</think>{HOSTILE}" + agent.call(HOSTILE))
    elif step == 37:
        agent.step("<think>Next, part 37." + agent.call("ls"))
    elif step == 896:
        unknown = kimi_call("read_file", '{"path": "src/tides.py"}', 895) + "<|tool_calls_section_end|>"
        first = "<think>I should read the file itself.</think><|tool_calls_section_begin|>" + unknown
        agent.step(first, unknown, unknown, output="There is no such tool.")
    elif step == 449:  # It shares its column of the chart with the next step, which has a problem.
        agent.step([Pause(2), agent.call("make")])
    elif 680 <= step < 686:
        agent.shell("pytest -x", f"1 failed in {step / 100} s")
    else:
        agent.shell(f"sed -n 1,40p src/part{step}.py", SOURCE * 20, f"Next, part {step}.")
        if step % 10 != 1 and step < 895:
            del agent.history[-2:]  # Rendering all of them, 900 times, would take minutes.


@pytest.fixture(scope="module")
def gateway():
    with scripted_gateway(CachingEngine(), api_key="key") as gateway:
        other = Agent(
            gateway,
            f"Explain what the script on the harbour master's page does, line by line: {HOSTILE}",
            "opencode",
            KEY,
        )
        other.step("It is a script.")
        agent = Agent(gateway, "Fix the failing test in tides.py", "codex_cli_rs", KEY)
        for step in range(1, 901):
            if step == 450:
                agent.history[0]["content"] = agent.history[0]["content"].replace("Monday", "Tuesday")
            take_step(agent, step)
        gateway.ids = [turn["id"] for turn in reversed(agent.turns())]
        yield gateway


@pytest.fixture
def page(browser, gateway):
    with inspector(browser, gateway, "key") as page:
        expect_step(page, 900)
        page.show = lambda step: show(page, gateway.ids[step], step)
        yield page


def show(page, turn_id, step):
    page.fill("#find", f"chatcmpl-{turn_id}")
    page.press("#find", "Enter")
    expect_step(page, step)
    expect(page.locator("#output")).to_be_visible()


def picture(page, name):
    if folder := os.environ.get("TOOLSPEAK_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def test_runs_have_their_task_client_model_and_problems_and_steps_their_arguments(page):
    run = page.locator("#runs [aria-selected=true]")
    for part in ("Fix the failing test", "codex_cli_rs · kimi-k2-thinking", "900 steps", "5 problems"):
        expect(run).to_contain_text(part)
    expect(page.locator("#steps [aria-selected=true]")).to_contain_text("shell sed -n 1,40p src/part900.py")


def test_problems_can_be_filtered_and_gone_through(page):
    for step in (896, 685, 684, 683, 450):
        page.click("#previous")
        expect_step(page, step)
    expect(page.locator("#previous")).to_be_disabled()
    page.click("#next")
    expect_step(page, 683)
    expect(page.locator("#ending.bad")).to_contain_text("is in a loop")
    page.check("#only-problems")
    expect(page.locator("#steps .row b")).to_have_text(["450", "683", "684", "685", "896"])


@pytest.mark.parametrize("width", [1280, 420])
def test_a_lone_miss_can_be_seen_in_the_chart_and_a_click_opens_it(page, width):
    page.set_viewport_size({"width": width, "height": 860})
    page.emulate_media(color_scheme="dark")
    page.reload()
    box = page.locator("#chart rect.slow").bounding_box()
    assert box["width"] >= 4
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + 50)
    expect_step(page, 450)
    expect(page.locator("#advice")).to_contain_text("The prompt changed at character")
    expect(page.locator("#turn del, #turn ins")).to_have_text(["Monday", "Tuesday"])
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 21, 28)"
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    picture(page, f"dark-{width}")


def test_the_chart_shows_the_slowest_step_and_each_legend_entry_has_its_own_colour(page):
    tallest = "bars => bars.map(bar => bar.getBoundingClientRect().toJSON()).sort((a, b) => b.height - a.height)[0]"
    box = page.eval_on_selector_all("#chart rect.time", tallest)
    assert box["height"] == pytest.approx(28)
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + 10)
    expect_step(page, 449)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours = page.eval_on_selector_all(".legend i", "all => all.map(i => getComputedStyle(i).backgroundColor)")
        assert len(set(colours)) == len(colours) == 5


def test_a_bad_call_is_a_failure_with_its_retries_and_its_exact_prompt(page, gateway):
    page.show(896)
    expect(page.locator("#ending.bad")).to_contain_text("still called read_file")
    expect(page.locator("#steps [aria-selected=true] .flag")).to_have_text(["undeclared tool", "2 retries"])
    expect(page.locator("#retries li")).to_have_count(2)
    expect(page.locator("#repairs")).to_have_count(0)
    picture(page, "inspector")
    page.click("#whole-prompt summary")
    expect(page.locator("#whole-prompt mark").first).to_be_visible()
    prompt = gateway.http(f"/turns/{gateway.ids[896]}", None, KEY).json["prompt"]
    assert page.locator("#whole-prompt pre").text_content() == prompt


def test_back_a_reload_and_a_link_all_keep_the_place(page, gateway):
    page.show(10)
    page.locator("#steps .row", has_text="part12.py").click()
    expect_step(page, 12)
    page.reload()
    expect_step(page, 12)
    expect(page.locator("#link")).to_have_text(gateway.ids[12])
    link = page.locator("#link").get_attribute("href")
    page.go_back()
    expect_step(page, 10)
    page.goto(f"{gateway.url}/{link}")
    expect_step(page, 12)
    page.goto(f"{gateway.url}/#turn=gone")
    expect(page.locator("#ending")).to_contain_text("not in the journal")


def test_arrows_move_between_steps_and_the_details_are_one_tab_away(page):
    page.focus("#steps")
    for key, step in [("ArrowUp", 899), ("ArrowUp", 898), ("ArrowRight", 899), ("Home", 1), ("ArrowDown", 2)]:
        page.keyboard.press(key)
        expect_step(page, step)
        expect(page.locator("#steps [aria-selected=true]")).to_be_in_viewport()
    page.keyboard.press("Tab")
    expect(page.locator("#turn")).to_be_focused()


def test_another_turn_opens_at_its_heading(page):
    page.set_viewport_size({"width": 1280, "height": 480})
    page.show(896)
    assert page.evaluate("turn.scrollTop = 999, turn.scrollTop") > 0
    page.click("#previous")
    expect(page.locator("#output")).to_contain_text("pytest")
    assert page.evaluate("turn.scrollTop") == 0


def test_model_text_is_only_text(page):
    page.show(42)
    assert page.locator("#received").text_content().count(HOSTILE) == 3
    page.show(43)
    page.click("#whole-prompt summary")
    expect(page.locator("#whole-prompt pre")).to_contain_text(HOSTILE)
    expect(page.locator("#runs")).to_contain_text("<script>")
    expect(page.locator("main script, main img")).to_have_count(0)


def test_one_click_saves_a_case_that_can_be_replayed(page):
    page.show(37)
    with page.expect_download() as download:
        page.click("text=Save as a case")
    (case,) = map(json.loads, Path(download.value.path()).read_text().splitlines())
    assert list(case) == list(CASES[0]) and case["tools"] == TOOLS
    run = CliRunner().invoke(main, ["parse", "--case", str(download.value.path())])
    assert (run.exit_code, json.loads(run.stdout)["reasoning"]) == (0, "Next, part 37.")
