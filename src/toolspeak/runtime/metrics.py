"""Prometheus metrics: the facts of the log's line for each turn, added up."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.registry import Collector

from toolspeak.journal.record import Summary

_SECONDS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)
_LABELS = ("api", "model", "team")
_MOST_MODELS = 100
"""An upstream may take any name for a model, and each would make new series. Those past this count as "other"."""


class Metrics:
    def __init__(self, running: Callable[[], int], journal_is_up: Callable[[], bool]) -> None:
        self._models: set[str] = set()
        registry = self._registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"toolspeak_{name}", meaning, [*_LABELS, *labels], registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...] = _SECONDS) -> Histogram:
            return Histogram(f"toolspeak_{name}", meaning, _LABELS, buckets=buckets, registry=registry)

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
        Gauge("toolspeak_journal_up", "0 while the journal's database is down.", registry=registry).set_function(
            journal_is_up
        )

    def count(self, turn: Summary) -> None:
        if len(self._models) < _MOST_MODELS:
            self._models.add(turn.model)
        labels, usage = (turn.api, turn.model if turn.model in self._models else "other", turn.team), turn.usage
        self._turns.labels(*labels, turn.outcome).inc()
        for kind in turn.repairs:
            self._repairs.labels(*labels, kind).inc()
        for problem in turn.problems or ():
            self._problems.labels(*labels, problem.kind).inc()
        self._calls.labels(*labels).inc(len(turn.calls))
        self._prompt.labels(*labels).inc(max(usage.prompt_tokens, 0))
        self._cached.labels(*labels).inc(max(usage.cached_tokens, 0))
        self._completion.labels(*labels).inc(max(usage.completion_tokens, 0))
        self._seconds.labels(*labels).observe(turn.seconds)
        if turn.tokens_per_second:
            self._first_token.labels(*labels).observe(turn.seconds_to_first_token)
            self._speed.labels(*labels).observe(turn.tokens_per_second)

    def exposition(self, team: str) -> bytes:
        """Return the metrics in Prometheus's text format: all of them, or those of no other team than this."""
        return generate_latest(_OfTeam(self._registry, team) if team else self._registry)


class _OfTeam(Collector):
    def __init__(self, registry: CollectorRegistry, team: str) -> None:
        self._registry, self._team = registry, team

    def collect(self) -> Iterator[Metric]:
        for metric in self._registry.collect():
            metric.samples = [
                sample for sample in metric.samples if sample.labels.get("team", self._team) == self._team
            ]
            yield metric
