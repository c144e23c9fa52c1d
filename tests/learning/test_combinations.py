"""The parts of a format vary independently, so templates made up of any of them are learned too."""

import random

import pytest

from tests.learning.test_round_trip import refused_by_the_grammar, verdicts

NAME, JSON = "{{ c.function.name }}", "{{ c.function.arguments | tojson }}"
VALUE = "{{ v if v is string else v | tojson }}"
NESTED = (
    "{% macro nested(v) %}{% if v is mapping %}"
    "{% for k, x in v.items() %}<{{ k }}>{{ nested(x) }}</{{ k }}>{% endfor %}"
    "{% elif v is string %}{{ v }}{% elif v is iterable %}{% for x in v %}<li>{{ nested(x) }}</li>{% endfor %}"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
REASONINGS = [
    ("<think>", "</think>"),
    ("◁mull▷", "◁/mull▷"),
    ("<|r|>\n", "\n<|/r|>\n\n"),
    ("[PLAN]", "[GO]"),
    ("### Notes\n", "\n### Reply\n"),
]
ANSWERS = [("", ""), ("", ""), ("<say>", "</say>"), ("<|answer|>", "")]
LISTS = [
    ("", "", ""),
    ("", "\n", ""),
    ("<acts>", "", "</acts>"),
    ("<|begin_acts|>\n", "\n", "\n<|end_acts|>"),
    ("[ACTS]", "", ""),
]
ARRAYS = [("<acts>[", ", ", "]</acts>"), ("[ACTS] [", ",", "]"), ("<|acts|>\n[\n  ", ",\n  ", "\n]\n<|/acts|>")]


def each(argument, separator=""):
    between = "{% if not loop.last %}" + separator + "{% endif %}"
    return "{% for k, v in c.function.arguments.items() %}" + argument + between + "{% endfor %}"


UNMARKED_CALLS = [
    f'{{{{ "{{" }}}}"tool": "{NAME}", "input": {JSON}}}',
    f'{{{{ "{{" }}}}"args": {JSON}, "fn": "{NAME}"}}',
    f'{{{{ "{{" }}}}"id": "{{{{ c.id }}}}", "name": "{NAME}", "arguments": {JSON}}}',
    f'{{{{ "{{" }}}}"type": "function", "name": "{NAME}", "parameters": {JSON}}}',
    f'{{{{ "{{" }}}}"{NAME}": {JSON}}}',
    f"{NAME}({each('{{ k }}={{ v | tojson }}', ', ')})",
    f"{NAME}({each('{{ k }}={{ ([v] | string)[1:-1] }}', ',')})",
]
MARKED_CALLS = [
    *(f"<act>{call}</act>" for call in UNMARKED_CALLS),
    f"<|act|>{NAME}<|with|>{JSON}",
    f"<act name='{NAME}'>{JSON}</act>",
    f'<act id="{{{{ c.id }}}}" name="{NAME}">\n{JSON}\n</act>',
    f"<act>{NAME}\n```json\n{JSON}\n```</act>",
    f"<act>{NAME}\n{JSON}</act>",
    f"[ACT]{{{{ loop.index }}}}[NAME]{NAME}[WITH]{JSON}[/ACT]",
    f"<act><name>{NAME}</name><args>{JSON}</args></act>",
    f"✿FUNCTION✿: {NAME}\n✿ARGS✿: {JSON}\n",
    f"<act={NAME}>{each('<arg={{ k }}>' + VALUE + '</arg>')}</act>",
    f"<act>\n<name>{NAME}</name>\n" + each("<key>{{ k }}</key>\n<value>" + VALUE + "</value>\n") + "</act>",
    f'<act name="{NAME}">\n'
    + each('  <arg name="{{ k }}" kind="{{ "text" if v is string else "json" }}">' + VALUE + "</arg>\n")
    + "</act>",
    f"<|act|>{NAME}{each('<|key|>{{ k }}<|value|>' + VALUE + '<|done|>')}<|end_act|>",
    f'<act name="{NAME}">\n{each("<{{ k }}>{{ nested(v) }}</{{ k }}>" + chr(10))}</act>',
]


def made_up(rng, call):
    def text(literal):
        return "{{ " + repr(literal) + " }}"

    opener, between, closer = rng.choice(LISTS if call in MARKED_CALLS else [*LISTS[2:4], *ARRAYS])
    (thinking, thought), (saying, said) = rng.choice(REASONINGS), rng.choice(ANSWERS)
    return (
        NESTED
        + "<|system|>{{ tools | tojson }}<|end|>{% for m in messages %}<|{{ m.role }}|>{% if m.role == 'assistant' %}"
        f"{{% if m.reasoning_content %}}{text(thinking)}{{{{ m.reasoning_content }}}}{text(thought)}{{% endif %}}"
        f"{{% if m.content %}}{text(saying)}{{{{ m.content }}}}{text(said)}{{% endif %}}"
        f"{{% if m.tool_calls %}}{text(opener)}{{% for c in m.tool_calls %}}{call}"
        f"{{% if not loop.last %}}{text(between)}{{% endif %}}{{% endfor %}}{text(closer)}{{% endif %}}"
        "{% else %}{{ m.content }}{% endif %}<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )


@pytest.mark.slow
@pytest.mark.parametrize("call", [*UNMARKED_CALLS, *MARKED_CALLS], ids=lambda call: call[:30])
@pytest.mark.full
def test_it_is_read_and_admitted(call):
    rng = random.Random(call)
    for _ in range(2):
        source = made_up(rng, call)
        assert verdicts(source) == ["ok"] * 4, source
        assert list(refused_by_the_grammar(source)) == [], source
