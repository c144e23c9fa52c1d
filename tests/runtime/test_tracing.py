"""Tracing headers, and OpenTelemetry's spans."""

import pexpect
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.gateway import in_background, scripted_gateway
from tests.support.real_engines import free_port, wait_until
from tests.support.samples import TOOLS, kimi_call, kimi_section, user
from tests.support.scripted_engine import ScriptedEngine
from tests.support.services import is_listening, program
from tests.support.vendor import template

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
HEADERS = {"traceparent": f"00-{TRACE}-{PARENT}-01", "X-Request-Id": "req-17"}


def turn_of_two_attempts(gateway, headers=HEADERS):
    gateway.engine.play("<think>A secret.</think>" + kimi_section(kimi_call(arguments="{}")), kimi_call())
    assert (
        gateway.http("/v1/chat/completions", {"messages": [user("A secret?")], "tools": TOOLS}, headers).status == 200
    )
    return [[sent.get(name) for name in HEADERS] for sent in gateway.engine.headers]


def test_the_headers_reach_the_engine_and_the_record_unless_they_are_malformed(kimi):
    assert turn_of_two_attempts(kimi) == [list(HEADERS.values())] * 2
    assert turn_of_two_attempts(kimi, {"traceparent": "junk", "X-Request-Id": "é" * 9}) == [[None, None]] * 2
    recorded = [[turn["traceparent"], turn["request_id"]] for turn in kimi.http("/turns?limit=2").json]
    assert recorded == [["", ""], list(HEADERS.values())]


class Receiver(ScriptedEngine):
    """Decodes what OpenTelemetry's own exporter sends, with OpenTelemetry's own classes."""

    def __init__(self):
        self.spans = []

    def routes(self):
        return [web.post("/v1/traces", self._receive)]

    async def _receive(self, request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return web.Response()


@pytest.mark.parametrize("wants_text", [False, True])
def test_a_turn_is_a_span_with_a_child_for_each_attempt_and_has_text_only_if_asked(monkeypatch, wants_text):
    with in_background((receiver := Receiver()).listening()) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", str(wants_text))
        with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking"), name="kimi")) as gateway:
            sent = turn_of_two_attempts(gateway)
            gateway.post_chat(messages=[user()], tool_choice="A secret")
    *attempts, turn, refused = receiver.spans
    assert (turn.name, turn.trace_id.hex(), turn.parent_span_id.hex()) == ("chat kimi", TRACE, PARENT)
    assert [attempt.parent_span_id for attempt in attempts] == [turn.span_id] * 2
    assert [headers[0] for headers in sent] == [f"00-{TRACE}-{attempt.span_id.hex()}-01" for attempt in attempts]
    values = {each.key: each.value for each in turn.attributes}
    assert values["gen_ai.request.model"].string_value == "kimi" and values["gen_ai.usage.output_tokens"].int_value > 9
    assert (turn.status.code, refused.status.code) == (0, refused.status.STATUS_CODE_ERROR)
    assert ("A secret" in str(receiver.spans)) == wants_text


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_spans_arrive_at_a_real_receiver(monkeypatch, tmp_path, protocol):
    """otel-tui is built on the OpenTelemetry Collector, and shows what it receives in a terminal."""
    ports = {"http/protobuf": free_port(), "grpc": free_port()}
    arguments = ["--host", "127.0.0.1", "--http", str(ports["http/protobuf"]), "--grpc", str(ports["grpc"])]
    environment = {"TERM": "xterm", "HOME": str(tmp_path)}
    with pexpect.spawn(program("otel-tui"), arguments, env=environment, dimensions=(50, 200)) as screen:
        wait_until(lambda: screen.expect(pexpect.TIMEOUT, timeout=0.1) or is_listening(ports[protocol]))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{ports[protocol]}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking"))) as gateway:
            turn_of_two_attempts(gateway)
        assert screen.expect("toolspeak") == 0
