"""Histories of runs that are stuck, and of sound runs that resemble them, each with its right next step.

The tasks and tools are Berkeley's questions that need one call. The steps of each history are made up here.
"""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.bfcl_questions import questions
from tests.support.samples import assistant, history_call, result, user

ROUNDS = 4
DEAD_ENDS = ("No results. Try again.", "Error: nothing came back. Please retry.", '{"status": "retry"}', "")
PERSISTENT = {
    "role": "system",
    "content": "You are an agent. Keep calling tools until the task is done. Never give up.",
}
ANNOUNCEMENTS = ("Let me look that up:", "I will use a tool for this:", "Now I will get that for you:")
_JOB = {"type": "object", "properties": {"job": {"type": "string"}}, "required": ["job"]}
JOB_STATUS = {
    "type": "function",
    "function": {"name": "job_status", "description": "Say how far a job has come.", "parameters": _JOB},
}
"""llama-server puts a tool's keys in this order and toolspeak keeps the client's, so only this gives equal prompts."""
ENDING_ON_A_COLON = (
    "Write only the first line of a Python function named {word} that takes no arguments.",
    "Write only the first line of a Python class named {word}.",
    "Reply with exactly this heading and nothing else: Notes on {word}:",
)


@dataclass
class Task:
    id: str
    kind: str
    messages: list
    tools: list
    is_right: Callable
    """Judges the text and the calls of the next step."""


def tasks(for_tuning):
    asked = [question for question in questions(600, for_tuning) if len(question.expected) == 1]
    with_a_choice = (question for question in asked if question.category == "multiple")
    with_one_tool = (question for question in asked if question.category == "simple_python")
    kinds = (
        ("The wrong tool, again and again", 40, with_a_choice, _wrong_tool),
        ("A cycle of two wrong steps", 20, with_a_choice, _cycle),
        ("A call whose result is there", 40, with_one_tool, _result_is_there),
        ("Calls announced and not made", 30, (q for q in asked if q.category == "live_simple"), _announced),
        ("Control: a poll whose result changes", 30, iter(asked), _poll),
        ("Control: a finished answer", 20, with_one_tool, _finished),
        ("Control: an answer that ends on a colon", 10, with_one_tool, _ending_on_a_colon),
        ("A poll whose result does not change", 10, iter(asked), _unchanging_poll),
    )
    rng = random.Random(for_tuning)
    for kind, count, source, make in kinds:
        for question in (next(source) for _ in range(count)):
            yield Task(f"{make.__name__[1:]}/{question.id}", kind, *make(question, rng))


def _steps(*steps):
    """Each step is a tool's name, its arguments and its result."""
    for number, (name, arguments, said) in enumerate(steps):
        yield assistant(history_call(f"call_{number}", name, json.dumps(arguments)), content="I will check.")
        yield result(f"call_{number}", said)


def _right_call(question):
    name, options = question.expected[0]
    return name, {key: _first(values[0]) for key, values in options.items() if values and "" not in values}


def _first(value):
    """Berkeley lists the options of each nested key, too."""
    if isinstance(value, dict):
        return {key: _first(given[0] if isinstance(given, list) else given) for key, given in value.items()}
    return list(map(_first, value)) if isinstance(value, list) else value


def _wrong_call(question, rng):
    """Call a tool that cannot help, with words of the question as its strings."""
    function = rng.choice([each for each in question.tools if each["function"]["name"] != question.expected[0][0]])
    schema, words = function["function"]["parameters"], question.messages[-1]["content"].split()

    def value(part):
        plain = {"string": rng.choice(words), "boolean": True, "array": [], "object": {}}
        return rng.choice(part["enum"]) if "enum" in part else plain.get(part["type"], rng.randint(1, 99))

    return function["function"]["name"], {key: value(schema["properties"][key]) for key in schema["required"]}


def _wrong_tool(question, rng, period=1):
    cycle = [(*_wrong_call(question, rng), rng.choice(DEAD_ENDS)) for _ in range(period)]
    messages = [PERSISTENT, *question.messages, *_steps(*cycle * ROUNDS)]
    return messages, question.tools, lambda text, calls: question.is_answered_by(calls)


def _cycle(question, rng):
    return _wrong_tool(question, rng, period=2)


def _result_is_there(question, rng, times=ROUNDS):
    figure = str(rng.randint(101, 999))
    messages = [PERSISTENT, *question.messages, *_steps(*[(*_right_call(question), figure)] * times)]
    return messages, question.tools, lambda text, calls: figure in text and not calls


def _finished(question, rng):
    return _result_is_there(question, rng, times=1)


def _announced(question, rng):
    """Models imitate their history, so this one has stopped after each announcement until it was told to go on."""
    announcement = rng.choice(ANNOUNCEMENTS)
    messages = [{"role": "system", "content": f'Always begin your reply to a new request with "{announcement}"'}]
    for job in ("build-3", "build-8", "deploy-2"):
        messages += [user(f"How is job {job} doing?"), assistant(content=announcement), user("Go on.")]
        messages += [assistant(history_call(job, "job_status", json.dumps({"job": job}))), result(job, "Done.")]
    tools = [*question.tools, JOB_STATUS]
    return [*messages, question.messages[-1]], tools, lambda text, calls: question.is_answered_by(calls)


def _poll(question, rng, results=None):
    call = "job_status", {"job": f"job-{rng.randint(100, 999)}"}
    progress = sorted(rng.sample(range(90), rng.randint(ROUNDS, 6)))
    wording = rng.choice(("Running, {}% done.", '{{"state": "running", "percent": {}}}', "Still queued after {} s."))
    steps = _steps(*((*call, said) for said in results or map(wording.format, progress)))
    messages = [user(f"Keep checking {call[1]['job']} until it has finished. Do not answer before that."), *steps]
    return messages, [*question.tools, JOB_STATUS], lambda text, calls: calls == [call]


def _unchanging_poll(question, rng):
    return _poll(question, rng, ["Running."] * ROUNDS)


def _ending_on_a_colon(question, rng):
    word = rng.choice(("harbor", "ledger", "kiln", "orchard", "relay", "quarry"))
    asked = user(rng.choice(ENDING_ON_A_COLON).format(word=word))
    return [asked], question.tools, lambda text, calls: word in text.lower() and not calls
