"""Small or ordinary-looking inputs that would take exponential or quadratic time if they were taken at their word."""

from tests.support.samples import assistant, history_call, result, user

STRING = {"type": "string"}
WORDS = r"^\w{1,50}N\p{L}+$"


def _object(properties, **keywords):
    return {"type": "object", "properties": properties, **keywords}


def union(kinds, keyword="anyOf"):
    """A tree of tagged nodes under the key `root`, as pydantic writes it."""
    node = {keyword: [{"$ref": f"#/$defs/k{kind}"} for kind in range(kinds)]}
    definitions = {
        f"k{kind}": _object(
            {"kind": {"const": f"k{kind}"}, "children": {"type": "array", "items": node}, "text": STRING},
            required=["kind", "children"],
            additionalProperties=False,
        )
        for kind in range(kinds)
    }
    return _object({"root": node}, required=["root"], **{"$defs": definitions})


def wide_union(options):
    """A list under the key `items`. Only the last option fits the item `{"b": 1}`."""
    item = {"anyOf": [_object({"b": {"minimum": least}}, required=["b"]) for least in range(options, 0, -1)]}
    return _object({"items": {"type": "array", "items": item}})


def tree(depth, kinds, leaf, text=""):
    """Each node's tag comes last."""
    node = {"children": [], **({"text": text} if text else {}), "kind": leaf}
    for _ in range(depth - 1):
        node = {"children": [node], "kind": f"k{kinds - 1}"}
    return {"root": node}


def run_of(steps):
    messages = [user()]
    for step in range(steps):
        call = history_call(f"call_{step}", "tides", f'{{"harbor": "{step}"}}')
        messages += [assistant(call, reasoning_content=f"Thought {step}."), result(f"call_{step}", f"High at {step}.")]
    return messages


def _doubling(levels):
    definitions = {
        f"d{level}": _object({key: {"$ref": f"#/$defs/d{level + 1}"} for key in "ab"}) for level in range(levels)
    }
    return _object({"a": {"$ref": "#/$defs/d0"}}, **{"$defs": {**definitions, f"d{levels}": STRING}})


def with_patterns(count, pattern):
    return _object({f"p{number}": {**STRING, "pattern": pattern.replace("N", str(number))} for number in range(count)})


SCHEMAS = {
    "`allOf` of 4,000 objects": lambda: [{"allOf": [_object({f"p{number}": STRING}) for number in range(4000)]}],
    "100 patterns with lookaheads": lambda: [with_patterns(100, r"^(?=.*a.{5})(?=.*b.{4})(?!.*N).{8,40}$")],
    "50,000 patterns": lambda: [with_patterns(50_000, WORDS)],
    "`oneOf` of 20,000 objects": lambda: [
        {"oneOf": [_object({"a": {"const": n}}, required=["a"]) for n in range(20_000)]}
    ],
    "100,000 keys": lambda: [_object({f"key{number}": STRING for number in range(100_000)})],
    "an enum of 300,000": lambda: [_object({"a": {"enum": [f"v{number}" for number in range(300_000)]}})],
    "references that double 60 times": lambda: [_doubling(60)],
    "1,024 tools with ranges": lambda: [
        _object(
            {
                f"p{n}": {"type": "number", "minimum": n / 7, "maximum": 9e12 + tool, "multipleOf": 0.07}
                for n in range(30)
            }
        )
        for tool in range(1024)
    ],
}


def all_kinds():
    small = ("`allOf` of 4,000 objects", "100 patterns with lookaheads", "references that double 60 times")
    return [union(20), *(schema for name in small for schema in SCHEMAS[name]())]
