"""Whole calls in each format, and ordinary texts that quote them."""

import json

from toolspeak.formats import FORMATS

MARKED = [name for name, format in FORMATS.items() if format.markup.openers]
"""The formats whose calls begin with a marker."""


def whole_call(family, name="shell", command="rm -rf build"):
    format, arguments = FORMATS[family], json.dumps({"command": command})
    if family == "gpt-oss":
        return f"<|start|>assistant{format.write_turn(calls=[(name, arguments)])}<|call|>"
    return format.markup.call_list.write([format.markup.call.write(name, arguments)])


def as_an_answer(family, text):
    return FORMATS[family].write_turn(content=text)


_SENTENCES = [
    "It's plain, isn't it?",
    "See [the docs](a.md#x).",
    "1 < 2 and 3 > 2.",
    'Say "hello" first.',
    "潮汐表很准。",
]
_OTHER_BLOCKS = ["# A title", "- one\n- two `x`", "| a | b |\n|---|---|\n| 1 | `2` |", "```sh\nls ~ `pwd`\n```", "---"]
_ON_ONE_LINE = ["It is `X` here.", "Use ``a `b` X``", "Call `f('X', 2)` first.", 'It says "X".', "| `X` | b |"]
_ON_MANY_LINES = [
    "```\nX\n```",
    "~~~text\nfirst\n\nX\nlast\n~~~",
    '````py\nif a == """X""":\n```\n````',
    "- a\n  ```\n  X\n  ```",
]


def ordinary_text(family, rng):
    """Make Markdown, code or JSON that quotes this format's markers and whole calls."""
    format = FORMATS[family]

    def quoted():
        return rng.choice([rng.choice(format.markers), whole_call(family, rng.choice(["shell", "erase"]))])

    if rng.random() < 0.2:
        data = {"markers": [quoted() for _ in range(3)], "note": f"Done. {quoted()} Next."}
        return json.dumps(data, ensure_ascii=False, indent=rng.choice([None, 2]))
    blocks = [rng.choice(_SENTENCES)]
    for _ in range(rng.randint(1, 6)):
        kind, markup = rng.randrange(6), quoted()
        if kind < 2:
            blocks.append(rng.choice(_SENTENCES + _OTHER_BLOCKS))
        elif kind == 2:
            blocks.append(rng.choice(_ON_ONE_LINE).replace("X", markup))
        elif kind == 3:
            blocks.append(rng.choice(_ON_MANY_LINES).replace("X", markup))
        elif kind == 4:
            blocks.append("\n".join(f"> {line}" for line in markup.splitlines()))
        else:
            blocks += ["\n".join(f"    {line}" for line in markup.splitlines()), rng.choice(_SENTENCES)]
    # A turn that ends on a colon is continued once, which has tests of its own.
    return "\n\n".join([*blocks, _SENTENCES[0]] if blocks[-1].endswith(":") else blocks)
