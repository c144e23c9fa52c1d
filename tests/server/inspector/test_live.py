"""Updates must not undo what the user has done."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import after_a_poll, expect_step, inspector
from tests.support.gateway import scripted_gateway
from tests.support.mishaps import Agent, CachingEngine
from tests.support.samples import kimi_call
from tests.support.scripted_engine import Pause

pytestmark = pytest.mark.slow


def rows(page, list_id):
    """Where each row is on the screen."""
    script = "rows => rows.map(row => [row.dataset.id, row.getBoundingClientRect().top])"
    return dict(page.eval_on_selector_all(f"#{list_id} .row", script))


def test_scroll_selection_focus_and_an_open_prompt_outlast_a_call_that_is_being_written(page, agent):
    begun = kimi_call("shell", '{"command": "' + "echo the first part; " * 150).removesuffix("<|tool_call_end|>")
    with agent.connected(begun, *[Pause(0.1), "more "] * 600):
        expect(page.locator("#ending")).to_have_text("The model is writing a call.")
        expect(page.locator("#received")).to_contain_text("Nothing.")
        page.wait_for_function("() => output.scrollTop > 0")
        page.click("#whole-prompt summary")
        page.evaluate(
            "output.scrollTop = 10; getSelection().setBaseAndExtent(output.lastChild, 13, output.lastChild, 27)"
        )
        length = len(page.locator("#output").text_content())
        after_a_poll(page)
        assert len(page.locator("#output").text_content()) > length
        assert page.evaluate("[output.scrollTop, `${getSelection()}`]") == [10, "echo the first"]
        expect(page.locator("#whole-prompt pre")).to_contain_text("It is Monday.")
        expect(page.locator("#whole-prompt")).to_have_attribute("open", "")
        expect(page.locator("#whole-prompt summary")).to_be_focused()


def test_with_two_agents_the_page_stays_with_the_newer(page, agent):
    other = Agent(agent.gateway, "Write the docs.", "otherbot")
    agent.shell("ls")
    expect_step(page, 1)
    other.shell("ls")
    expect(page.locator("#runs .row")).to_have_count(2)
    before = rows(page, "runs")
    for active in (agent, other):
        active.shell("pwd")
        after_a_poll(page)
        assert rows(page, "runs") == before
        expect(page.locator("#runs [aria-selected=true]")).to_contain_text("Write the docs.")


def test_the_list_follows_new_steps_but_not_under_the_pointer_or_once_scrolled(page, agent):
    for number in range(40):
        agent.shell(f"cat part-{chr(65 + number)}")
    expect_step(page, 40)
    expect(page.locator("#steps [aria-selected=true]")).to_be_in_viewport()
    for number, act in enumerate([lambda: page.hover("#steps"), lambda: page.evaluate("steps.scrollTop = 64")], 41):
        page.mouse.move(0, 0)
        act()
        after_a_poll(page)
        before = rows(page, "steps")
        agent.shell(f"echo {number}")
        expect_step(page, number)
        assert before.items() <= rows(page, "steps").items()


def test_a_page_that_opens_on_a_long_run_shows_its_last_step_and_follows(page, agent):
    for number in range(40):
        agent.shell(f"cat part-{chr(65 + number)}")
    page.reload()
    for number in (40, 41):
        expect_step(page, number)
        expect(page.locator("#steps [aria-selected=true]")).to_be_in_viewport()
        agent.shell(f"echo {number}")


def test_a_turn_that_is_being_read_stays_until_follow_is_pressed(page, agent):
    agent.shell("ls")
    page.click("#output")
    agent.shell("pwd")
    expect(page.locator("#steps .row")).to_have_count(2)
    expect_step(page, 1)
    page.click("#follow")
    expect_step(page, 2)


def test_details_that_failed_to_load_are_asked_for_again(page, agent):
    page.route("**/turns/*", lambda route: route.abort())
    agent.shell("ls")
    expect(page.locator("#failure")).to_contain_text("cannot be loaded")
    page.unroute("**/turns/*")
    expect(page.locator("#received")).to_contain_text("ls")
    expect(page.locator("#failure")).to_have_count(0)


def test_evicted_runs_leave_the_list(browser):
    with scripted_gateway(CachingEngine(), journal_size=1) as gateway, inspector(browser, gateway) as page:
        Agent(gateway, "The oldest task").shell("ls")
        expect(page.locator("#runs")).to_contain_text("The oldest task")
        for number in range(8):
            Agent(gateway, f"Task {number}").step([b'data: {"content": "%b"}\n\n' % (b"x" * 60_000)])
        expect(page.locator("#runs")).to_contain_text("Task 7")
        expect(page.locator("#runs")).not_to_contain_text("The oldest task")


def test_a_key_may_have_any_letter_and_a_wrong_one_can_be_put_right(browser):
    with scripted_gateway(CachingEngine(), api_key="ключ") as gateway, inspector(browser, gateway, "замок") as page:
        expect(page.locator("#status")).to_have_text("That key was refused.")
        page.reload()
        page.fill("#key", "ключ")
        page.press("#key", "Enter")
        expect(page.locator("#empty")).to_contain_text("No turns yet")
        expect(page.locator("#empty")).to_contain_text(f"--url {gateway.url} --api-key YOUR_KEY")
        expect(page.locator("#key-form")).to_be_hidden()
