"""Keys stay secret, proxies are used, and an upstream that reports its progress is waited for."""

from urllib.parse import quote

import pytest

from tests.support.gateway import gateway_for, in_background, summary
from tests.support.real_engines import free_port
from tests.support.scripted_engine import Pause, ScriptedEngine
from tests.support.scripted_provider import Finish, ScriptedProvider, gateway_over, text
from tests.support.vendor import template
from toolspeak.errors import SetupError

KEY = "sk-one/two+SECRET=="
SPELLINGS = [KEY.replace("/", "\\/"), KEY.replace("/", "\\u002F"), quote(KEY, safe=""), KEY.replace("/", "\\\\\\/")]


@pytest.mark.parametrize("spelled", SPELLINGS)
def test_a_key_that_an_error_quotes_is_hidden_everywhere(spelled, caplog, tmp_path):
    provider = ScriptedProvider()
    provider.play([f'data: {{"error": {{"message": "No credit for {spelled}"}}}}\n\n'.encode(), Finish("")])
    options = {"upstream_key": KEY, "journal": tmp_path / "journal"}
    with in_background(provider.listening()) as url, gateway_for((), upstream=url, **options) as gateway:
        error = gateway.post_chat().text
        case = gateway.http(f"/turns/{gateway.http('/turns').json[0]['id']}/case").text
    kept = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert "No credit for [the key]" in error and "SECRET" not in error + case + caplog.text and b"SECRET" not in kept


@pytest.mark.parametrize("kind", ["upstream", "engine"])
@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1:9/v1?key=SECRET",
        "http://me:SECRET@127.0.0.1:9",
        "ftp://SECRET@127.0.0.1",
        "http://me:SE/CRET@127.0.0.1:9",
    ],
)
def test_an_address_with_a_key_that_cannot_be_used_is_refused_without_repeating_it(kind, url):
    options = {"engine_key": "another"} if kind == "engine" else {"upstream": url, "upstream_key": "another"}
    with pytest.raises(SetupError) as refusal, gateway_for(url if kind == "engine" else (), **options):
        pass
    assert "CRET" not in str(refusal.value) and "SE/" not in str(refusal.value)


def test_a_password_in_the_address_is_sent_and_never_shown(caplog):
    caplog.set_level("INFO")
    provider = ScriptedProvider()
    provider.play([b'data: {"error": "A-SECRET is wrong"}\n\n', Finish("")])
    with (
        in_background(provider.listening()) as url,
        gateway_for((), upstream=url.replace("//", "//me:A-SECRET@")) as gateway,
    ):
        shown = gateway.post_chat().text + gateway.http("/turns").text + gateway.http("/health").text
    assert provider.headers[0]["Authorization"].startswith("Basic") and "SECRET" not in shown + caplog.text


def test_an_upstream_is_reached_through_the_proxy_unless_it_is_exempt(monkeypatch, tmp_path):
    """The scripted provider stands in for the proxy too, since it takes a request for any host."""
    (tmp_path / "netrc").write_text("default login someone password other")
    proxy, direct, absent = ScriptedProvider(), ScriptedProvider(), f"127.0.0.1:{free_port()}"
    proxy.play("Proxied."), direct.play("Direct.")
    with in_background(proxy.listening()) as proxy_url, in_background(direct.listening()) as direct_url:
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        for upstream, exempt, answer in (
            (f"http://{absent}/v1", "localhost", "Proxied."),
            (direct_url, "127.0.0.1", "Direct."),
        ):
            for name, value in (("http_proxy", proxy_url.removesuffix("/v1")), ("no_proxy", exempt)):
                monkeypatch.setenv(name, value)
            with gateway_for((), upstream=upstream, upstream_key=KEY) as gateway:
                gateway.url = gateway.url.replace("127.0.0.1", "localhost") if exempt == "localhost" else gateway.url
                assert answer in gateway.post_chat().text
    assert (proxy.headers[0]["Host"], proxy.headers[0]["Authorization"]) == (absent, f"Bearer {KEY}")


def test_an_engine_is_never_reached_through_a_proxy(monkeypatch):
    with in_background(ScriptedEngine(template("Kimi-K2-Thinking")).listening()) as url:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
        monkeypatch.setenv("no_proxy", "localhost")
        with gateway_for(url) as gateway:
            gateway.url = gateway.url.replace("127.0.0.1", "localhost")
            assert gateway.http("/health").status == 200


def test_comments_that_count_the_prompts_tokens_are_signs_of_life():
    reading = [step for read in range(8) for step in (b": keepalive %d/4096\n\n" % (read * 512), Pause(0.1))]
    with gateway_over(ScriptedProvider(), upstream_timeout=0.5) as gateway:
        gateway.engine.play([*reading, *text("Done.")])
        assert summary(gateway.chat())[1] == "Done."
