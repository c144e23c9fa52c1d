"""Makes a span of each turn under OpenTelemetry's GenAI conventions, with a child for each attempt.

Only the turn's span has the conventions' attributes, so that its tokens are counted once.
"""

import json
import logging
import os
from collections.abc import Iterator
from typing import Any

from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from toolspeak.journal.record import TurnRecord
from toolspeak.turns.progress import RequestContext

log = logging.getLogger("toolspeak")

_PROPAGATOR = TraceContextTextMapPropagator()


class Tracer:
    def __init__(self) -> None:
        resource = Resource.create({SERVICE_NAME: "toolspeak"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for exporter in _exporters():
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("toolspeak")
        capture = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self._records_text = capture.lower() in ("true", "span_only", "span_and_event")

    def close(self) -> None:
        self._provider.shutdown()

    def begin_attempt(self, context: RequestContext) -> str:
        """Return the `traceparent` to send with the attempt."""
        turn, headers = self._turn_span(context), dict[str, str]()
        self._end_attempt(context)
        attributes = {"toolspeak.backend": context.address}
        attempt = self._tracer.start_span("attempt", set_span_in_context(turn), SpanKind.CLIENT, attributes)
        context.spans.append(attempt)
        _PROPAGATOR.inject(headers, set_span_in_context(attempt))
        return headers.get("traceparent", "")

    def end_turn(self, context: RequestContext, record: TurnRecord) -> None:
        span = self._turn_span(context)
        self._end_attempt(context)
        attributes = _attributes(context, record) | (_texts(record) if self._records_text else {})
        span.set_attributes({name: value for name, value in attributes.items() if value not in ("", None, [])})
        if not record.summary.finish_reason:
            span.set_status(StatusCode.ERROR)  # An error's message may quote the request.
        span.end()

    def _turn_span(self, context: RequestContext) -> Span:
        if not context.spans:
            parent, name = _PROPAGATOR.extract({"traceparent": context.traceparent}), f"chat {context.model}".strip()
            started = int(context.started * 1e9)
            context.spans.append(self._tracer.start_span(name, parent, SpanKind.CLIENT, start_time=started))
        span: Span = context.spans[0]
        return span

    def _end_attempt(self, context: RequestContext) -> None:
        if len(context.spans) > 1:
            context.spans.pop().end()


def _exporters() -> Iterator[SpanExporter]:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    for name in map(str.strip, (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").split(",")):
        if name == "console":
            yield ConsoleSpanExporter()
        elif name != "otlp":
            log.warning("OTEL_TRACES_EXPORTER names %r, and toolspeak has only otlp and console.", name)
        elif protocol == "grpc":
            from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

            yield over_grpc.OTLPSpanExporter()
        else:
            from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

            yield over_http.OTLPSpanExporter()


def _attributes(context: RequestContext, record: TurnRecord) -> dict[str, Any]:
    turn, sampling = record.summary, record.details.sampling
    problems = [problem.kind for problem in turn.problems or ()]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "toolspeak",
        "gen_ai.conversation.id": turn.conversation,
        "gen_ai.request.model": turn.model,
        **{
            f"gen_ai.request.{name}": sampling[name].value
            for name in ("temperature", "top_p", "top_k")
            if name in sampling
        },
        "gen_ai.response.model": turn.model,
        "gen_ai.response.id": turn.id,
        "gen_ai.response.finish_reasons": [turn.finish_reason] if turn.finish_reason else None,
        "gen_ai.usage.input_tokens": turn.usage.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": turn.usage.cached_tokens,
        "gen_ai.usage.output_tokens": turn.usage.completion_tokens,
        "error.type": None if turn.finish_reason else next(iter(problems), turn.outcome),
        "toolspeak.api": turn.api,
        "toolspeak.team": turn.team,
        "toolspeak.backend": context.address,
        "toolspeak.request_id": turn.request_id,
        "toolspeak.problems": problems,
    }


def _texts(record: TurnRecord) -> dict[str, str]:
    reply = record.details.delivered
    texts = (("reasoning", reply.reasoning), ("text", reply.content))
    parts = [
        *({"type": kind, "content": text} for kind, text in texts if text),
        *(
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
            for call in reply.tool_calls
        ),
    ]
    message = {"role": "assistant", "parts": parts, "finish_reason": record.summary.finish_reason or "error"}
    return {"gen_ai.output.messages": json.dumps([message], ensure_ascii=False), "toolspeak.prompt": record.prompt}
