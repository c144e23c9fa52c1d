import http.client
import json

import pytest

from tests.support.gateway import scripted_gateway
from tests.support.samples import kimi_call, tool, tool_with, user
from tests.support.schemas import record
from tests.support.scripted_engine import ScriptedEngine
from tests.support.vendor import template
from toolspeak.config import Config
from toolspeak.errors import SetupError
from toolspeak.server.guards import guards_for

KEY = {"x-api-key": "s3cret"}
ROUTES = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"]


@pytest.fixture(scope="module")
def locked():
    with scripted_gateway(
        ScriptedEngine(template("Kimi-K2-Thinking")), api_key="s3cret", allow_host=["box.test"]
    ) as gateway:
        yield gateway


@pytest.mark.parametrize("route", [*ROUTES, "/v1/models", "/turns", "/turns/a", "/metrics"])
@pytest.mark.parametrize(
    "headers", [{}, {"x-api-key": "s3cre"}, {"Authorization": "Bearer é"}, {"Authorization": "s3cret"}]
)
def test_every_route_needs_the_key(locked, caplog, route, headers):
    answer = locked.http(route, {} if route in ROUTES else None, headers)
    assert answer.status == 401 and "s3cre" not in answer.text + caplog.text


def test_either_header_carries_the_key_and_health_needs_none(locked):
    assert [locked.http("/v1/models", None, h).status for h in (KEY, {"Authorization": "bearer s3cret"})] == [200, 200]
    assert locked.http("/health").status == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.test:8484"}, 403),
        ({"Host": "localhost.rebound.test"}, 403),
        ({"Origin": "http://page.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:3000"}, 403),
        ({"Host": "localhost:8484", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "localhost:8484", "Origin": "http://localhost:8484"}, 200),
        ({"Host": "[::1]:8484"}, 200),
        ({"Host": "BOX.test:8484"}, 200),
    ],
)
def test_a_page_from_elsewhere_is_refused(locked, headers, status):
    answer = locked.http("/v1/models", None, KEY | headers)
    assert answer.status == status and "Access-Control-Allow-Origin" not in answer.headers


def test_listening_beyond_loopback_needs_a_key_or_an_opt_out():
    options = {"engine": "http://127.0.0.1:1", "host": "0.0.0.0"}
    with pytest.raises(SetupError, match="--api-key"):
        guards_for(Config(**options, api_key=""))
    assert guards_for(Config(**options, api_key="k")) and guards_for(Config(**options, allow_no_key=True))


def test_a_body_past_the_limit_is_refused_before_it_is_read(kimi):
    connection = http.client.HTTPConnection(kimi.url.removeprefix("http://"), timeout=10)
    connection.request("POST", ROUTES[0], headers={"Content-Length": str(65 << 20)})
    response = connection.getresponse()
    assert response.status == 413 and "64 MiB" in json.load(response)["error"]["message"]
    connection.close()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"[" * 200_000, "deeper than 256"),
        (b'{"x": ' + b"[" * 300 + b"]" * 300 + b"}", "deeper than 256"),
        ({"messages": [user()], "tools": [tool(f"t{n}") for n in range(1025)]}, "limit is 1024"),
        ({"messages": [user()], "tools": [tool_with({"enum": ["x" * (5 << 20)]})]}, "the schemas take"),
        ({"messages": [user("")] * 40_001}, "40,000"),
        ({"messages": [user()], "stop": ["a"] * 65}, "64 stop strings"),
    ],
    ids=["nesting", "nested-field", "tools", "schemas", "history", "stops"],
)
def test_other_limits_are_named(kimi, body, cause):
    answer = kimi.http(ROUTES[0], body)
    assert answer.status == 400 and cause in answer.json["error"]["message"]


def doubling(keyword, levels):
    definitions = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return record({"v": {"$ref": "#/$defs/d0"}}, **{"$defs": definitions | {f"d{levels}": {"type": "null"}}})


NESTED = {"type": "array", "items": {"$ref": "#/properties/v"}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (record({"v": {"pattern": r"^(a+)+(?=b)\1$"}}), "a" * 200),
        (record({"v": {"pattern": "(((a{99}){99}){99}){99}"}}), "a"),
        (record({f"k{n}": {"pattern": f"(a|b)*a(a|b){{20}}{n}"} for n in range(300)}, []), None),
        (doubling("allOf", 60), 1),
        (doubling("anyOf", 60), 1),
        (record({"v": {"allOf": [{"anyOf": [{"minimum": n}, {"maxLength": n}]} for n in range(60)]}}), 1),
        (record({"v": {"anyOf": [NESTED, {**NESTED, "minItems": 1}]}}), json.loads("[" * 60 + "1" + "]" * 60)),
    ],
    ids=["backtracking", "repeats", "many-states", "allOf-bomb", "anyOf-bomb", "product", "deep-value"],
)
def test_a_hostile_schema_does_not_hang(kimi, schema, value):
    kimi.engine.play(*[kimi_call("submit", json.dumps({"v": value}))] * 3)
    assert kimi.post_chat(tools=[tool_with(schema)]).status == 200
