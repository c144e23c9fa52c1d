"""Finding what a run did: search, results, the export, and the run that the page shows."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from tests.support.browser import after_a_poll, expect_step, inspector
from tests.support.mishaps import Agent
from tests.support.samples import kimi_call, kimi_section, user
from tests.support.scripted_engine import Die, Pause
from toolspeak.cli import main

pytestmark = pytest.mark.slow

LOG = "".join(f"Line {number} of the log.\n" for number in range(2000)) + "ERROR: health check failed"


def selected_run(page):
    return page.locator("#runs [aria-selected=true]")


def test_typing_a_word_lists_the_steps_of_all_runs_that_hold_it(page, agent):
    for number in range(30):
        other = Agent(agent.gateway, f"Task number {number}")
        other.shell("./deploy.sh" if number == 3 else "ls", output="Deploy is done" if number == 20 else "ok")
        other.step("I will not deploy <b>that</b>." if number == 11 else "Done.")
    page.locator("#find").press_sequentially("deploy")
    expect(page.locator("#found")).to_have_text("3 steps hold “deploy”.")
    expect(page.locator("#matches .row")).to_contain_text(["Task number 20", "deploy <b>that</b>", "./deploy.sh"])
    page.locator("#matches .row").last.click()
    expect(selected_run(page)).to_contain_text("Task number 3")
    page.keyboard.press("ArrowUp")
    expect(page.locator("#received")).to_contain_text("I will not deploy")
    page.reload()
    expect(page.locator("#matches .row")).to_have_count(3)
    page.press("#find", "Enter")
    expect(page.locator(".result")).to_contain_text("Deploy is done")

    page.fill("#find", "a&b=c#d")
    expect(page.locator("#found")).to_have_text("No step in the journal holds “a&b=c#d”.")
    page.fill("#find", "")
    expect(page.locator("#steps .row")).to_have_count(2)


def test_a_result_stands_under_its_call_with_both_ends_and_is_whole_on_request(page, agent):
    agent.shell("cat log", output=LOG)
    page.click("#output")
    expect(page.locator("#received")).to_contain_text("The journal has no result for this call.")
    with agent.connected(Pause(60)):
        expect(page.locator(".result pre")).to_contain_text("ERROR: health check failed")
    expect(page.locator(".result .cut")).to_have_text(f"[{len(LOG) - 3000:,} characters left out]")
    page.click("text=Show the whole result")
    expect(page.locator(".result .cut")).to_have_count(0)
    after_a_poll(page)
    assert page.locator(".result pre").text_content() == LOG

    page.click("#follow")
    expect_step(page, 2)
    expect(page.locator("#turn .cut")).to_contain_text("more characters, shown under “The exact prompt”")


def test_parallel_calls_show_all_their_names_and_each_its_own_result(page, agent):
    long = kimi_call("shell", json.dumps({"command": "echo " + "a very long command " * 20}))
    agent.step(kimi_section(long, kimi_call("shell", '{"command": "ls"}', 1), kimi_call(number=2)))
    for number, message in enumerate(agent.history[-3:]):
        message["content"] = f"Result {number}"
    agent.history[-3:] = reversed(agent.history[-3:])
    agent.step("Done.")
    names = page.locator("#steps .grow").first
    expect(names).to_have_text("shell ×2, tides")
    names.click()
    expect(page.locator(".result pre")).to_have_text(["Result 0", "Result 1", "Result 2"])
    expect(page.locator(".result .cut")).to_have_count(0)


def test_a_button_exports_the_run_and_says_what_it_leaves_out(page, agent):
    agent.shell("ls", "a.py")
    agent.step(["Half", Die])
    agent.step("Done.")
    expect_step(page, 3)
    with page.expect_download() as download:
        page.click("#export")
    (run,) = map(json.loads, Path(download.value.path()).read_text().splitlines())
    assert [message["content"] for message in run["messages"][1:]] == ["Fix the failing test.", "", "a.py", "Done."]
    expect(page.locator("#export-warnings")).to_contain_text("leaves out 1 step")


def test_the_page_follows_the_newest_run_until_one_is_chosen_and_then_gives_a_cue(page, agent):
    Agent(agent.gateway, "Write a title for this chat").step("A title")
    expect(selected_run(page)).to_contain_text("Write a title")
    agent.shell("ls")
    expect(selected_run(page)).to_contain_text("Fix the failing test.")
    Agent(agent.gateway, "Write another title").step("A title")
    agent.shell("pwd")
    expect_step(page, 2)
    Agent(agent.gateway, "A run that fails").step(["Half", Die])
    expect(page.locator("#ending.bad")).to_contain_text("broke off")
    expect(page.locator("#new-problems")).to_be_hidden()

    page.locator("#runs .row").first.click()
    agent.step(["Half", Die])
    expect(page.locator("#new-problems")).to_have_text("1 new problem")
    expect(page).to_have_title("(1) toolspeak inspector")
    expect(selected_run(page)).to_contain_text("Write a title for")
    page.click("#new-problems")
    expect_step(page, 3)
    expect(page.locator("#new-problems")).to_be_hidden()


@pytest.mark.parametrize("first_attempt", [kimi_call(arguments='{"days": 1}'), ""], ids=["retry", "stall"])
def test_a_recovered_fault_stands_above_the_reasoning_and_is_gone_through_with_the_problems(page, agent, first_attempt):
    agent.shell("ls")
    agent.step("<think>" + "".join(f"Thought {n}.\n" for n in range(300)) + first_attempt, agent.call("pwd"))
    agent.shell("id")
    expect_step(page, 3)
    page.click("#previous")
    expect_step(page, 2)
    expect(page.locator("#retries li")).to_be_in_viewport()
    assert page.locator("#retries").bounding_box()["y"] < page.locator("#output").bounding_box()["y"]
    page.check("#only-problems")
    expect(page.locator("#steps .row b")).to_have_text(["2"])


def test_runs_that_begin_with_a_greeting_stay_apart_and_take_their_tasks_names(page, agent):
    agents = {task: Agent(agent.gateway, "Say hi") for task in ("Mend the tide table", "Write the docs")}
    for each in agents.values():
        each.step("Hello!")
    expect(page.locator("#runs .row")).to_contain_text(["Say hi", "Say hi"])
    for task, each in agents.items():
        each.history.append(user(task))
        each.shell("ls")
        each.history[1:4] = [user("This is a summary of the conversation so far.")]
        each.step("Done.")
    expect(page.locator("#runs .row")).to_contain_text(["Write the docs", "Mend the tide table"])
    expect(page.locator("#runs .row")).to_contain_text(["3 steps", "3 steps"])


def test_a_saved_case_of_a_shortened_turn_replays_what_was_delivered(page, agent):
    agent.step(kimi_section(kimi_call(), kimi_call(number=1)), parallel_tool_calls=False)
    with page.expect_download() as download:
        page.click("text=Save as a case")
    run = CliRunner().invoke(main, ["parse", "--case", str(download.value.path())])
    assert (run.exit_code, len(json.loads(run.stdout)["tool_calls"])) == (0, 1)


def test_a_link_to_an_unknown_run_opens_no_other(page, agent):
    agent.shell("ls")
    page.goto(f"{agent.gateway.url}/#run=gone")
    expect(page.locator("#ending")).to_contain_text("That run is not in the journal")
    expect(selected_run(page)).to_have_count(0)
    page.click("#follow")
    expect_step(page, 1)


def test_a_linked_turn_shows_its_heading_on_a_small_screen(browser, agent):
    agent.shell("ls")
    with inspector(browser, agent.gateway) as page:
        page.set_viewport_size({"width": 640, "height": 720})
        page.goto("about:blank")
        page.goto(f"{agent.gateway.url}/#turn={agent.turns()[0]['id']}")
        expect(page.locator("#ending")).to_be_in_viewport(ratio=1)
        expect(page.locator("#facts")).to_be_in_viewport()
