"""Prometheus metrics: the facts of the log's line for each turn, added up."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from toolspeak.journal.record import Summary

_SECONDS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)


class Metrics:
    def __init__(self, running: Callable[[], int]) -> None:
        registry = self._registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"toolspeak_{name}", meaning, ["api", *labels], registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...] = _SECONDS) -> Histogram:
            return Histogram(f"toolspeak_{name}", meaning, ["api"], buckets=buckets, registry=registry)

        self._turns = counter("turns", "Turns, by how they ended.", "outcome")
        self._repairs = counter("repairs", "Turns that had a diagnostic of this kind.", "kind")
        self._problems = counter("problems", "Turns that had a problem of this kind.", "kind")
        self._calls = counter("tool_calls", "Tool calls delivered.")
        self._prompt = counter("prompt_tokens", "Prompt tokens, cached or not.")
        self._cached = counter("cached_tokens", "Prompt tokens that the engine had in its cache.")
        self._completion = counter("completion_tokens", "Tokens generated, in all attempts.")
        self._seconds = histogram("turn_seconds", "From the request to the end of the turn.")
        self._first_token = histogram("first_token_seconds", "From the request to the first token.")
        self._speed = histogram(
            "tokens_per_second", "Speed after the first token.", (1, 2, 5, 10, 20, 50, 100, 200, 500)
        )
        Gauge("toolspeak_running_turns", "Turns in progress.", registry=registry).set_function(running)

    def count(self, turn: Summary) -> None:
        api, usage = turn.api, turn.usage
        self._turns.labels(api, turn.outcome).inc()
        for kind in turn.repairs:
            self._repairs.labels(api, kind).inc()
        for problem in turn.problems or ():
            self._problems.labels(api, problem.kind).inc()
        self._calls.labels(api).inc(len(turn.calls))
        self._prompt.labels(api).inc(max(usage.prompt_tokens, 0))
        self._cached.labels(api).inc(max(usage.cached_tokens, 0))
        self._completion.labels(api).inc(max(usage.completion_tokens, 0))
        self._seconds.labels(api).observe(turn.seconds)
        if turn.tokens_per_second:
            self._first_token.labels(api).observe(turn.seconds_to_first_token)
            self._speed.labels(api).observe(turn.tokens_per_second)

    def exposition(self) -> bytes:
        """Return all metrics in Prometheus's text format."""
        return generate_latest(self._registry)
