"""A cure fits the provider's real error, and names the place where the setting came from."""

import os
import subprocess

import pytest

import toolspeak
from tests.support.gateway import in_background
from tests.support.processes import serving
from tests.support.provider_errors import ERRORS
from tests.support.samples import user
from tests.support.scripted_provider import Error, ScriptedProvider, gateway_over
from toolspeak.config_file import with_config_file
from toolspeak.diagnosis.advice import problem, with_places

STATUS = {"upstream-key": 401, "no-credit": 402, "rate-limit": 429, "forbidden": 403}


@pytest.fixture(scope="module")
def gateway():
    with gateway_over(ScriptedProvider()) as gateway:
        yield gateway


@pytest.mark.parametrize("name", ERRORS)
def test_a_providers_error_is_known_by_its_words_and_not_only_by_its_status(gateway, name):
    kind, error = ERRORS[name]
    gateway.engine.play(error)
    assert gateway.post_chat().status == STATUS[kind]
    assert [found["kind"] for found in gateway.http("/turns?limit=1").json[0]["problems"]] == [kind]


@pytest.mark.parametrize(
    ("text", "given", "place"),
    [
        ("", {"upstream_key": "k"}, "`--upstream-key`"),
        ('upstream-key = "k"', {}, "`upstream-key` in `FILE`"),
        ('upstream-key = "k"', {"upstream_key": "k"}, "`--upstream-key`"),
        (
            '[models."a.b"]\nupstream = "h"\nupstream-key = "k"',
            {"upstream_key": "k"},
            '`upstream-key` under `[models."a.b"]` in `FILE`',
        ),
        ('[models.c]\nupstream = "h"\nmodel-name = "a.b"', {}, "`upstream-key` under `[models.c]` in `FILE`"),
        ('[models."a.b"]\nupstream = "h"', {"upstream_key": "k"}, "`--upstream-key`"),
        ('[models.other]\nupstream = "h"\nupstream-key = "k"', {}, "`--upstream-key`"),
    ],
)
def test_the_place_is_the_one_that_outranks_the_others(tmp_path, text, given, place):
    (file := tmp_path / "a.toml").write_text(text)
    places = with_config_file({"config": file, **given}, {}).places("a.b")
    cure = with_places(problem("upstream-key", error=""), places).cure
    assert f"set it as {place.replace('FILE', str(file))}," in cure


def test_a_variable_is_named_to_the_client_and_in_the_cure():
    provider = ScriptedProvider()
    provider.play(Error(401, "No."))
    environment = {**os.environ, "TOOLSPEAK_UPSTREAM_KEY": "stale-key"}
    with (
        in_background(provider.listening()) as url,
        serving("--upstream", url, env=environment, stderr=subprocess.DEVNULL) as (_, gateway),
    ):
        told, (turn,) = gateway.post_chat().text, gateway.http("/turns").json
    for text in (told, turn["problems"][0]["cure"]):
        assert "the variable `TOOLSPEAK_UPSTREAM_KEY`" in text and "--upstream-key" not in text


def test_a_python_client_is_told_its_keyword():
    provider = ScriptedProvider()
    provider.play(Error(401, "No."))
    with (
        in_background(provider.listening()) as url,
        toolspeak.Client(upstream=url, upstream_key="stale-key") as client,
        pytest.raises(toolspeak.ToolspeakError, match="the client's keyword `upstream_key`"),
    ):
        client.chat([user()])
