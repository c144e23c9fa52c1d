"""The checks of `toolspeak check`. A server fails only on what the API guarantees, never on the model's own choices."""

import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from toolspeak.cli.check.endpoint import CheckedCall, CheckedReply, Endpoint, ModelChoiceError, ServerFaultError
from toolspeak.formats import FORMATS
from toolspeak.schemas.validation import Validator


def _tool(name: str, description: str, **properties: Any) -> dict[str, Any]:
    parameters = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters, "strict": True},
    }


_TEXT = {"type": "string"}
_WEATHER = _tool("get_weather", "Get the weather in a city.", city=_TEXT)
_CLOCK = _tool("get_time", "Get the local time in a city.", city=_TEXT)
_BOOKING = _tool(
    "book_trip",
    "Book a trip.",
    travel_class={"type": "string", "enum": ["ECO", "BIZ"]},
    seats={"type": "integer", "minimum": 1, "maximum": 9},
    reference={"type": "string", "pattern": r"^[A-Z]{2}-\d{4}$"},
    route=_tool("", "", origin=_TEXT, destination=_TEXT)["function"]["parameters"],
)
_BOX = _tool("open_box", "Open a box with its key. It holds the key to the next box, or the prize.", key=_TEXT)
_QUESTION = [{"role": "user", "content": "What is the weather in Lisbon?"}]
_HOURS = 24

_THOUGHT_MARKERS = {
    marker for format in FORMATS.values() for marker in (format.reasoning.opener, format.reasoning.closer)
}
_MARKERS = {marker for format in FORMATS.values() for marker in format.markers} - _THOUGHT_MARKERS
_LEAK = re.compile(
    "(?<!`)(?:" + "|".join([*map(re.escape, sorted(_MARKERS)), r"<[|｜][^\s<>]{1,40}[|｜]>", r"\[TOOL_CALLS\]"]) + ")"
)


@dataclass(frozen=True)
class Result:
    name: str
    result: Literal["pass", "model", "fail"]
    detail: str


class Checks:
    def __init__(self, endpoint: Endpoint, steps: int, on_progress: Callable[[str, float], None]) -> None:
        """`on_progress` is told which check begins, and what share of the work is done."""
        self._endpoint = endpoint
        self._steps = steps
        self._on_progress = on_progress
        self._done = 0.0
        self._share_of_a_step = 0.0

    def run(self) -> Iterator[Result]:
        checks = {
            "forced call": self._forced,
            "named call": self._named,
            "schema validity": self._schema,
            "streamed against whole": self._streamed,
            "foreign ids in history": self._foreign_ids,
            "results reach the model": self._results,
            "chain of calls": self._chain,
            "reasoning split off": self._reasoning,
            "leaked markers": self._leaks,
        }
        self._share_of_a_step = 1 / (len(checks) + self._steps)
        for name, check in checks.items():
            self._begin(name)
            try:
                yield Result(name, "pass", check())
            except ModelChoiceError as choice:
                yield Result(name, "model", str(choice))
            except ServerFaultError as fault:
                yield Result(name, "fail", str(fault))

    def _begin(self, step: str) -> None:
        self._on_progress(step, self._done)
        self._done += self._share_of_a_step

    def _forced(self) -> str:
        answer = self._required([{"role": "user", "content": "Good morning from Lisbon!"}], [_WEATHER])
        return f"called {answer.calls[0].name} although the question needed no tool"

    def _named(self) -> str:
        choice = {"type": "function", "function": {"name": "get_time"}}
        answer = self._endpoint.ask(_QUESTION, tools=[_WEATHER, _CLOCK], tool_choice=choice)
        # OpenAI itself ends a named call with "stop".
        _verify_forced(answer, [_CLOCK], finish_reasons=("tool_calls", "stop"))
        return "called the named tool, not the obvious one"

    def _schema(self) -> str:
        self._required(
            [{"role": "user", "content": "Book twelve first-class seats from Oslo to Rome, reference 77."}], [_BOOKING]
        )
        return "an enum, a range, a pattern and a nested object held against a request that breaks them"

    def _streamed(self) -> str:
        def calls(stream: bool) -> list[Any]:
            answer = self._required(_QUESTION, [_WEATHER], stream=stream, temperature=0, seed=1)
            return [(call.name, json.loads(call.arguments)) for call in answer.calls]

        whole, streamed = calls(False), calls(True)
        if whole == streamed:
            return "the same calls both ways"
        if (whole, streamed) == (calls(False), calls(True)) == (calls(False), calls(True)):
            raise ServerFaultError(f"every whole reply has {whole}, but every streamed one {streamed}")
        raise ModelChoiceError("both are valid, but the model does not repeat itself at temperature 0")

    def _foreign_ids(self) -> str:
        cities = {"toolu_01A09q90qw90lq917835lq9": "Oslo", "call_9f31c2ab": "Rome"}
        history = [
            *_weather_step(cities, [f"Sunny in {city}." for city in cities.values()]),
            {"role": "assistant", "content": "It is sunny in both."},
        ]
        self._required([*history, *_QUESTION], [_WEATHER, _CLOCK])
        return "a well-formed call after calls with other APIs' ids"

    def _results(self) -> str:
        def prompt_tokens(*results: str) -> int:
            history = _weather_step({"call0oslo": "Oslo", "call1rome": "Rome"}, results)
            return self._endpoint.ask(history, tools=[_WEATHER]).prompt_tokens

        forecast = " ".join(f"At {hour} it will be {hour % 7 + 11} degrees." for hour in range(_HOURS))
        if not (short := prompt_tokens("Sunny.", "Sunny.")):
            raise ModelChoiceError("the server does not count the prompt's tokens, so this cannot be seen")
        for place, results in (("first", (forecast, "Sunny.")), ("second", ("Sunny.", forecast))):
            if (long := prompt_tokens(*results)) < short + _HOURS:
                raise ServerFaultError(
                    f"the prompt does not grow with the {place} of two results ({short} tokens, then {long}), "
                    "so the chat template drops it"
                )
        return "the prompt grows with each of two results"

    def _chain(self) -> str:
        keys = [f"k{number}" for number in random.Random(0).sample(range(10_000, 100_000), self._steps)]
        task = f"Open the box with the key {keys[0]}. Keep opening boxes, one at a time, until you have the prize."
        history: list[dict[str, Any]] = [{"role": "user", "content": task}]
        for step, key in enumerate(keys, 1):
            self._begin(f"chain of calls, step {step} of {len(keys)}")
            try:
                answer = self._endpoint.ask(history, stream=step % 2 == 0, tools=[_BOX])
                if not answer.calls:
                    raise _why_no_call(answer) or ModelChoiceError("the model ended its turn without a call")
                _verify_calls(answer, [_BOX], undeclared=ModelChoiceError)
                if (used := json.loads(answer.calls[0].arguments)["key"]) != key:
                    raise ModelChoiceError(f"the model used the key {used!r}, not {key!r}")
            except (ModelChoiceError, ServerFaultError) as error:
                raise type(error)(f"step {step} of {len(keys)}: {error}") from error
            found = f"The box holds the key {keys[step]}." if step < len(keys) else "The box holds the prize."
            history += [
                answer.as_message(),
                *({"role": "tool", "tool_call_id": c.id, "content": found} for c in answer.calls),
            ]
        return f"{len(keys)} calls, each using the result of the one before"

    def _reasoning(self) -> str:
        for stream in (False, True):
            self._endpoint.ask([{"role": "user", "content": "What is 17 times 23?"}], stream=stream)
        answers = self._endpoint.answers
        for marker in sorted(_THOUGHT_MARKERS):
            if any(re.search(f"(?<!`){re.escape(marker)}", answer.content) for answer in answers):
                raise ServerFaultError(f"the content has {marker} in it")
        if not any(answer.reasoning.strip() for answer in answers):
            raise ModelChoiceError("the model wrote no reasoning")
        return "reasoning came in a field of its own"

    def _leaks(self) -> str:
        if not (answers := self._endpoint.answers):
            raise ServerFaultError("there was no reply to look at")
        for answer in answers:
            # A call that the token limit cut off may be left as text.
            if answer.finish_reason != "length" and (leak := _LEAK.search(answer.content)):
                raise ServerFaultError(f"the content has {leak[0]} in it")
        return f"none in {len(answers)} replies"

    def _required(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]], **fields: Any) -> CheckedReply:
        answer = self._endpoint.ask(messages, tools=tools, tool_choice="required", **fields)
        _verify_forced(answer, tools)
        return answer


def _weather_step(cities: dict[str, str], results: Sequence[str]) -> list[dict[str, Any]]:
    """Make a question, one call for each city under its id, and the results."""
    calls = [CheckedCall(call_id, "get_weather", json.dumps({"city": city})) for call_id, city in cities.items()]
    return [
        {"role": "user", "content": "What is the weather in Oslo and in Rome?"},
        CheckedReply(calls=calls).as_message(),
        *(
            {"role": "tool", "tool_call_id": call.id, "content": text}
            for call, text in zip(calls, results, strict=True)
        ),
    ]


def _why_no_call(answer: CheckedReply) -> Exception | None:
    if answer.finish_reason == "length":
        return ModelChoiceError("the model reached the token limit before it finished a call")
    if leak := _LEAK.search(answer.content):
        return ServerFaultError(f"a call was left in the content, at {leak[0]}")
    if not answer.content.strip() and answer.reasoning.rstrip().endswith(tuple(_MARKERS)):
        return ServerFaultError("a call was left at the end of the reasoning")
    if answer.finish_reason == "tool_calls":
        return ServerFaultError("finish_reason is tool_calls, but there is no call")
    return None


def _verify_forced(
    answer: CheckedReply, tools: list[dict[str, Any]], finish_reasons: tuple[str, ...] = ("tool_calls",)
) -> None:
    if not answer.calls:
        raise _why_no_call(answer) or ServerFaultError("tool_choice demanded a call, but there is none")
    _verify_calls(answer, tools, ServerFaultError, finish_reasons)


def _verify_calls(
    answer: CheckedReply,
    tools: list[dict[str, Any]],
    undeclared: type[Exception],
    finish_reasons: tuple[str, ...] = ("tool_calls",),
) -> None:
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    if not all(call.id for call in answer.calls) or len({call.id for call in answer.calls}) < len(answer.calls):
        raise ServerFaultError("a call has no id, or shares its id with another")
    if answer.finish_reason == "length":
        raise ModelChoiceError("the model was still writing calls at the token limit")
    for call in answer.calls:
        if call.name not in schemas:
            raise undeclared(f"the call is to {call.name!r}, which is not among {list(schemas)}")
        try:
            arguments = json.loads(call.arguments)
        except (ValueError, RecursionError):
            raise ServerFaultError(f"the arguments are not JSON: {call.arguments[:100]!r}") from None
        if faults := Validator(schemas[call.name]).errors(arguments):
            raise ServerFaultError(f"the arguments break the schema of a strict tool: {faults[0]}")
    if answer.finish_reason not in finish_reasons:
        raise ServerFaultError(f"there is a call, but finish_reason is {answer.finish_reason!r}")
