"""Turns tracing on if OpenTelemetry's standard variables ask for it. Otherwise its packages are not even imported."""

import logging
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolspeak.runtime.spans import Tracer

log = logging.getLogger("toolspeak")

_ASKING = ("OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def tracer_from_the_environment() -> "Tracer | None":
    is_off = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or os.environ.get(_ASKING[0]) == "none"
    if is_off or not any(map(os.environ.get, _ASKING)):
        return None
    try:
        from toolspeak.runtime.spans import Tracer

        return Tracer()
    except ImportError:
        log.warning("The OTEL_ variables ask for traces. To get them, install toolspeak again with its `otel` extra.")
        return None
