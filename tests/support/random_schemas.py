"""Seeded random schemas, and values that have a fair chance of fitting them."""

KEYS = ["a", "ab", "b", "x-1", "é", 'q"', "path", "n"]
SCALARS = [None, True, False, 0, 1, -3, 7, 10, 250, 0.5, -2.25, "", "a", "ab", "a1", "x-1", "é🚆", "a\nb", "</think>"]
PATTERNS = ["^a", r"\d", "^[a-z]*$", "^x-|b$", "^.{2}$"]
TYPES = ["object", "object", "array", "string", "integer", "number", "boolean", "null"]


def random_schema(rng):
    return {**_object(rng, 2), "$defs": {"d": _schema(rng, 1, ["#"])}}


def _some(rng, chance, **makers):
    return {keyword: make() for keyword, make in makers.items() if rng.random() < chance}


def _object(rng, depth, references=("#", "#/$defs/d")):
    def child():
        return _schema(rng, depth - 1, references)

    keys = rng.sample(KEYS, rng.randint(0, 4))
    return {
        "type": "object",
        "properties": {key: child() for key in keys},
        "required": [key for key in keys if rng.random() < 0.4],
        **_some(rng, 0.5, additionalProperties=lambda: rng.choice([False, child()])),
        **_some(
            rng,
            0.12,
            minProperties=lambda: rng.randint(0, 2),
            maxProperties=lambda: rng.randint(1, 4),
            patternProperties=lambda: {rng.choice(PATTERNS): child()},
            propertyNames=lambda: rng.choice([{"maxLength": 2}, {"pattern": rng.choice(PATTERNS)}, {"enum": KEYS[:4]}]),
        ),
    }


def _schema(rng, depth, references):
    def child():
        return _schema(rng, depth - 1, references)

    roll = rng.random()
    if roll < 0.08:
        return {"$ref": rng.choice(references)}
    if roll < 0.2:
        return rng.choice([{"enum": rng.sample(SCALARS, 4)}, {"const": rng.choice([*SCALARS, [1, {"a": 2}]])}])
    if roll < 0.35 and depth > 0:
        return {rng.choice(["anyOf", "anyOf", "oneOf", "allOf"]): [child(), child()]}
    kind = rng.choice(TYPES if depth > 0 else TYPES[3:])
    if kind == "object":
        return _object(rng, depth, references)
    if kind == "array":
        counts = _some(rng, 0.3, minItems=lambda: rng.randint(0, 2), maxItems=lambda: rng.randint(0, 3))
        return {
            "type": kind,
            "items": child(),
            **counts,
            **_some(rng, 0.2, prefixItems=lambda: [child()], uniqueItems=lambda: True),
        }
    return {
        "type": rng.choice([kind, kind, [kind, "string"] if kind != "string" else [kind, "null"]]),
        **_some(
            rng,
            0.2,
            minLength=lambda: rng.randint(0, 2),
            maxLength=lambda: rng.randint(1, 3),
            pattern=lambda: rng.choice(PATTERNS),
            minimum=lambda: rng.choice([-3, 0, 0.5]),
            exclusiveMaximum=lambda: rng.choice([1, 7.5, 250]),
        ),
    }


def random_value(rng, schema, root=None, depth=4):
    root = root or schema

    def fitting(part):
        return random_value(rng, part, root, depth - 1)

    if not isinstance(schema, dict) or depth < 0:
        return rng.choice(SCALARS)
    if "$ref" in schema:
        return fitting(root if schema["$ref"] == "#" else root["$defs"]["d"])
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return fitting(rng.choice(options))
    if "enum" in schema or "const" in schema:
        return rng.choice(schema.get("enum") or [schema["const"]])
    if schema["type"] == "object":
        keys = [
            k for k in KEYS if k in schema["required"] or rng.random() < (0.4 if k in schema["properties"] else 0.05)
        ]
        return {key: fitting(schema["properties"].get(key, schema.get("additionalProperties"))) for key in keys}
    if schema["type"] == "array":
        return [fitting(part) for part in [*schema.get("prefixItems", ()), *[schema["items"]] * 3][: rng.randint(0, 3)]]
    kinds = {str: "string", int: "integer number", float: "number", bool: "boolean", type(None): "null"}
    return rng.choice(
        [value for value in SCALARS if any(kind in schema["type"] for kind in kinds[type(value)].split())]
    )


def shuffled(value, rng):
    """The same value with the keys of each object in a random order."""
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffled(item, rng) for item in value] if isinstance(value, list) else value
