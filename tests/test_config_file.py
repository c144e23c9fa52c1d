import pytest
from click.testing import CliRunner

from toolspeak.cli import main
from toolspeak.server import launch

GOOD = """
engine = ["http://127.0.0.1:1", "http://127.0.0.1:2"]
max-tokens = 100
retries = 1
thinking = false
journal = "turns.db"
allow_origin = "app://notes"

[models."qwen3.5"]
temperature = 1
template = "own.jinja"
template-kwargs = { enable_thinking = true }

[models.small]
model = "small.gguf"
engine-arguments = ["-ngl", 99]
"""


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """What `serve` would be launched with, or else its complaint."""
    launches = []
    monkeypatch.setattr(launch, "serve_until_signalled", launches.append)

    def run(text, *arguments, encoding="utf-8"):
        (tmp_path / "toolspeak.toml").write_text(text, encoding)
        done = CliRunner().invoke(main, ["serve", "--config", str(tmp_path / "toolspeak.toml"), *arguments])
        assert done.exit_code in (0, 2), done.exception
        return launches.pop() if launches else done.stderr

    return run


def test_it_holds_the_options_for_all_and_for_each(serve, tmp_path):
    (tmp_path / "own.jinja").touch()
    read = serve(GOOD, "--retries", "5")
    assert (len(read.engines), read.max_tokens, read.retries, read.thinking) == (2, 100, 5, "off")
    assert (read.journal, read.allow_origin) == (tmp_path / "turns.db", ("app://notes",))
    assert read.models == {
        "qwen3.5": {
            "temperature": 1,
            "template": str(tmp_path / "own.jinja"),
            "template_kwargs": {"enable_thinking": True},
        },
        "small": {"model": "small.gguf", "engine_arguments": ("-ngl", "99")},
    }
    assert serve(GOOD.replace("\n", "\r\n"), "--retries", "5", encoding="utf-8-sig") == read
    assert (serve(GOOD, "a.gguf").engines, serve('model = "a.gguf"', "--engine", "b").model) == ([], None)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("temprature = 1", "temprature: there is no such option; did you mean temperature?"),
        ("port = 80.5", "port: '80.5' is not a valid integer"),
        ("port = true", "port: it must be a whole number"),
        ("temperature = nan", "temperature: it must be a number"),
        ("model-name = 4.10", "model-name: it must be text in quotes"),
        ("max-tokens = 1\nmax_tokens = 2", "max_tokens: this option is set twice"),
        ('[models.a]\nthinking = "hard"', "models.a.thinking: 'hard' is not one of"),
        ('[models.a]\ntemplate-kwargs = "[1]"', "models.a.template-kwargs: it must be a JSON object"),
        ("[models.a]\nport = 1", "models.a.port: this is for the whole gateway"),
        ("[models.a]\nctx-size = 1", "models.a.ctx-size: this needs the table to have its own"),
        ('[models.a]\nengine = "b"\nmodel = "c"', "models.a.model: this starts an engine"),
        (
            "[models.qwen3.5]\nretries = 1",
            "models.qwen3.5: there is no such option; a model's name that has a dot needs quotes",
        ),
        ("[[models]]\nretries = 1", "models: it must hold a table for each model"),
        ("retries = 1\nengine = http://a", "line 2"),
    ],
)
def test_a_bad_one_names_the_key_and_the_cause(serve, text, complaint):
    assert complaint in serve(text)
