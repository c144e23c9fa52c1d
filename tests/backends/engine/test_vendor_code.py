"""vLLM and SGLang cannot run here, so our requests and tags are put to their own classes and to xgrammar."""

import json

import pytest

from tests.support.dialects import DIALECTS, format_of, model_writes
from tests.support.families import MODELS, turn
from tests.support.gateway import scripted_gateway
from tests.support.gbnf import admits
from tests.support.images import part, picture
from tests.support.other_engines import scripted
from tests.support.samples import TOOLS, kimi_call, kimi_section, tool_with, user
from tests.support.schemas import EXACT, SLOPPY
from tests.support.vendor import render, run_in_the_vendors_python, template
from toolspeak.backends.engine.adapters import request_fields
from toolspeak.backends.transport import Transport
from toolspeak.conversation import ToolChoice, read_tools
from toolspeak.formats import FORMATS
from toolspeak.grammar.constraint import Constraint
from toolspeak.grammar.structural_tag import structural_tag

pytestmark = pytest.mark.slow


OWN_FIELDS = {
    **dict.fromkeys(("stop_token_ids", "allowed_token_ids"), (5,)),
    **dict.fromkeys(("min_tokens", "priority", "routed_dp_rank", "data_parallel_rank"), 1),
    **dict.fromkeys(("cache_salt", "session_id", "lora_path", "extra_key", "routing_key"), "a"),
    "bad_words": ["b"],
    "watermarking": False,
    "repetition_detection": {"max_pattern_size": 4, "min_count": 3},
    "vllm_xargs": {"a": 1},
}


def judged(questions):
    return run_in_the_vendors_python("vendor_judge.py", questions)


def test_their_request_classes_accept_and_know_every_field(tmp_path, monkeypatch):
    questions, call = [], Transport.call
    for kind in ("vllm", "sglang"):

        def recording(client, path, shape, body=None, kind=kind, questions=questions):
            questions.extend([[f"{kind}_tokenize", body]] if path == "/tokenize" else [])
            return call(client, path, shape, body)

        monkeypatch.setattr(Transport, "call", recording)
        with scripted_gateway(scripted(kind, template("Kimi-K2-Thinking"), tmp_path)) as gateway:
            gateway.engine.play("a", "", "", "", "a", "b", kimi_call(arguments="{}"), kimi_call(), "{}", "a", "a", "a")
            gateway.chat(tools=[*TOOLS, *(tool_with(schema, f"s{n}") for n, schema in enumerate(SLOPPY))])
            gateway.chat(temperature=0, top_p=0, top_k=5, min_p=0.1, seed=7, logit_bias={"5": -100}, presence_penalty=1)
            gateway.chat(tools=TOOLS, tool_choice="required")
            gateway.chat(response_format={"type": "json_object"})
            gateway.chat(tools=TOOLS, tool_choice="none")
            gateway.chat(grammar=r'root ::= ("a" | [b-c\]] . "\\x"){1,3} # Why not.')
            gateway.chat(logprobs=True, top_logprobs=2, ignore_eos=True, **OWN_FIELDS)
        assert len(gateway.engine.requests) == 12
        sent = gateway.engine.requests[-1] | gateway.engine.requests[-1].get("sampling_params", {})
        assert getattr(request_fields, kind.upper()).keys() - sent.keys() <= {"min_tokens"}
        questions += [[kind, body] for body in gateway.engine.requests]
    assert judged(questions) == [[]] * len(questions)


def test_so_they_do_with_images(tmp_path):
    questions, history = [], [user([part("chat", picture(kind="JPEG"))])]
    for kind, judge in (("vllm", "vllm_with_images"), ("sglang", "sglang")):
        engine = scripted(kind, template("Kimi-K2-Thinking"), tmp_path)
        engine.sees = True
        with scripted_gateway(engine) as gateway:
            engine.play("a", "a")
            gateway.chat(messages=history, tools=TOOLS, temperature=0.5, top_k=5, seed=7, logit_bias={"5": -100})
            gateway.chat(messages=history, logprobs=True, top_logprobs=2, ignore_eos=True, **OWN_FIELDS)
        assert all("base64" in json.dumps(body) for body in engine.requests)
        questions += [[judge, body] for body in engine.requests]
    assert judged(questions) == [[]] * 4


@pytest.mark.full
def test_tags_admit_and_refuse_the_same_calls_as_the_gbnf():
    trials = []
    for name, model in MODELS.items():
        start = "reasoning" if render(name, [user()]).starts_in == "reasoning" else "opening"
        good = turn(name).replace("Next:", "")
        for choice in (ToolChoice(), ToolChoice("required"), ToolChoice("required", ("shell",)), ToolChoice("none")):
            constraint = Constraint(model.family, read_tools(TOOLS), choice, start)
            trials += [
                (constraint, text) for text in (good, good.replace("tides", "tidal"), good.replace("harbor", "days"))
            ]
    for name in DIALECTS.values():
        good, format = model_writes(name, 0, {"harbor": "Quay"}), format_of(name)
        start = "reasoning" if render(name, [user()], thinking=True).starts_in == "reasoning" else "opening"
        # With no opener to trigger on, a tag holds calls only where one is required.
        for choice in [ToolChoice("required"), *[ToolChoice()] * bool(format.markup.openers)]:
            constraint = Constraint(format, read_tools(TOOLS), choice, start)
            trials += [
                (constraint, text) for text in (good, good.replace("tides", "tidal"), good.replace("harbor", "days"))
            ]
    draft = kimi_section(kimi_call("unknown", "{oops"))
    kimi = Constraint(FORMATS["kimi-k2"], read_tools(TOOLS), ToolChoice(), "opening")
    trials += [(kimi, f"<think>{draft} no</think>Use `<|tool_call_begin|>` for it."), (kimi, draft)]

    expected = [admits(constraint.gbnf(), text) for constraint, text in trials]
    verdicts = judged([["admits", structural_tag(constraint), text] for constraint, text in trials])
    assert [text for (_, text), one, other in zip(trials, expected, verdicts, strict=True) if one != other] == []
    assert 40 < sum(expected) < len(expected) - 40


def test_a_tag_admits_what_is_valid_and_says_when_it_leaves_the_rest_to_the_check():
    trials = []
    for name, (parameters, valid, invalid) in EXACT.items():
        tools = read_tools([tool_with(parameters)])
        constraint = Constraint(FORMATS["kimi-k2"], tools, ToolChoice(), "opening", lean=True)
        # An undeclared key can be written only where the schema invites one.
        wanted = [
            v
            for v in valid
            if "additionalProperties" in parameters or v.keys() <= parameters.get("properties", v).keys()
        ]
        unwanted = [] if constraint.schema_rules().tools["submit"] else invalid
        for values, is_admitted in ((wanted, True), (unwanted, False)):
            for value in values:
                call = kimi_call("submit", json.dumps(dict(reversed(value.items())), ensure_ascii=False))
                trials.append((name, value, is_admitted, structural_tag(constraint), "Text." + kimi_section(call)))
    verdicts = judged([["admits", *trial[3:]] for trial in trials])
    assert [trial[:3] for trial, verdict in zip(trials, verdicts, strict=True) if trial[2] != verdict] == []
    assert 40 < sum(verdicts) < len(verdicts) - 40


def test_the_tag_of_a_stalled_turn_allows_no_empty_one():
    texts = {"": False, " \n": False, "Hello.": True}
    tags = [
        structural_tag(Constraint(FORMATS[name], read_tools(tools), ToolChoice(), "stalled"))
        for name in ("kimi-k2", "hermes", "glm")
        for tools in (TOOLS, [])
    ]
    assert judged([["admits", tag, text] for tag in tags for text in texts]) == [*texts.values()] * len(tags)
