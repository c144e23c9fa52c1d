"""--allow-origin, from pages on other ports in Chromium."""

import http.client
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.gateway import in_background, scripted_gateway
from tests.support.scripted_engine import ScriptedEngine
from tests.support.vendor import template
from toolspeak.config import Config
from toolspeak.errors import SetupError
from toolspeak.server.guards import guards_for

FETCH = """async ([url, key, body]) => {
  const headers = { Authorization: `Bearer ${key}`, "Content-Type": "application/json", "X-Stainless-OS": "any" };
  try {
    const response = await fetch(url, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
    return [response.status, await response.text()];
  } catch {
    return "blocked";
  }
}"""
ASKING = {"messages": [{"role": "user", "content": "a"}], "stream": True}


@pytest.mark.slow
def test_a_named_page_can_use_the_apis_and_no_other_can():
    engine, site = ScriptedEngine(template("Kimi-K2-Thinking")), ScriptedEngine("")
    with (
        in_background(site.listening()) as named,
        in_background(site.listening()) as other,
        scripted_gateway(engine, allow_origin=[f"{named}/"], api_key="key") as gateway,
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def fetch(path, key="key", body=None):
            return page.evaluate(FETCH, [gateway.url + path, key, body])

        engine.play("Ebb.", "Ebb.")
        page.goto(f"{named}/props")
        for path in ("/v1/chat/completions", "/messages"):
            status, text = fetch(path, body=ASKING)
            assert status == 200 and "Ebb." in text
        assert [fetch("/v1/models")[0], fetch("/props")[0], fetch("/v1/models", key="wrong")[0]] == [200, 200, 401]
        assert fetch("/turns") == "blocked"
        page.goto(f"{other}/props")
        assert fetch("/v1/chat/completions", body=ASKING) == fetch("/v1/models") == "blocked"
        assert len(engine.requests) == 2


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("app://obsidian.md", "app://obsidian.md"),
        ("HTTPS://Chat.test:443/", "https://chat.test"),
        ("*", "tauri://localhost"),
    ],
)
def test_a_preflight_is_answered_for_any_scheme(given, sent):
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking")), allow_origin=[given], api_key="key") as gateway:
        for origin, is_allowed in [(sent, True), (f"{sent}.test", given == "*")]:
            connection = http.client.HTTPConnection(gateway.url.removeprefix("http://"))
            connection.request(
                "OPTIONS", "/v1/responses", headers={"Origin": origin, "Access-Control-Request-Method": "POST"}
            )
            response = connection.getresponse()
            assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (
                (200, origin) if is_allowed else (403, None)
            )


@pytest.mark.parametrize(
    ("origin", "cause"),
    [
        ("localhost:3000", "not an origin"),
        ("http://a.test/chat", "not an origin"),
        ("http://*.a.test", "not an origin"),
        ("*", "--api-key"),
        ("null", "--api-key"),
    ],
)
def test_an_origin_that_would_not_do_what_was_meant_is_refused(origin, cause):
    with pytest.raises(SetupError, match=cause):
        guards_for(Config(engine="127.0.0.1:1", allow_origin=[origin]))
