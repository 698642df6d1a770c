"""Schemas as Pydantic and Zod write them, each with valid values, and random schemas and patterns."""

import datetime
import decimal
import enum
import ipaddress
import pathlib
import uuid
from typing import Annotated, Any, Literal

from pydantic import UUID4, BaseModel, ConfigDict, Field


class Colour(enum.Enum):
    RED = "red"
    GREEN = 'gr"éen'


class Person(BaseModel):
    name: str = Field(min_length=1, max_length=20, description="In full")
    age: int = Field(ge=0, lt=130)
    height: float | None = Field(None, gt=0.5, le=2.75)
    colour: Colour = Colour.RED
    code: str = Field("AB-12", pattern=r"^[A-Z]{2}-\d+$", max_length=6)


class Tree(BaseModel):
    model_config = ConfigDict(extra="forbid")
    value: int
    children: list["Tree"] = Field([], max_length=2)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(9, multiple_of=3)


class Dog(BaseModel):
    kind: Literal["dog", "wolf"] = "dog"
    friend: Annotated["Cat | Dog", Field(discriminator="kind")] | None = None


class Formats(BaseModel):
    day: datetime.date
    moment: datetime.datetime
    clock: datetime.time
    wait: datetime.timedelta
    key: uuid.UUID
    random_key: UUID4
    old_address: ipaddress.IPv4Address
    address: ipaddress.IPv6Address
    path: pathlib.Path
    price: decimal.Decimal


class Containers(BaseModel):
    pair: tuple[int, str]
    tags: set[str]
    colours: frozenset[Colour]
    small: set[Annotated[int, Field(ge=-1, le=11)]] = Field(min_length=3)
    scores: dict[str, float]
    by_colour: dict[Colour, bool]
    by_code: dict[Annotated[str, Field(pattern="^k[0-9]$")], int]
    anything: Any


MODELS = {
    Person: Person(name="Zoë 🙂", age=129, height=1.82, colour=Colour.GREEN),
    Tree: Tree(value=-1, children=[Tree(value=2**62, children=[Tree(value=0)])]),
    Dog: Dog(friend=Dog(kind="wolf", friend=Cat(lives=-3))),
    Formats: Formats(
        day="2024-02-29",
        moment="1999-12-31T23:59:59.5+05:30",
        clock="07:00:00Z",
        wait=datetime.timedelta(days=3, seconds=3725),
        key=uuid.UUID(int=1),
        random_key=uuid.UUID(int=5, version=4),
        old_address="10.0.255.1",
        address="2001:db8::1",
        path="a/b c",
        price="-12.50",
    ),
    Containers: Containers(
        pair=(1, "a\n"),
        tags={"a", "ab", "", "b"},
        colours=set(Colour),
        small={1, 11, 10, -1},
        scores={"é": 1e-7, "": -2.5e30},
        by_colour={Colour.RED: True},
        by_code={"k1": 1},
        anything=[{"a": [None, {}]}, 0.1],
    ),
}

SAFE = 2**53 - 1
# In the manner of Zod's toJSONSchema, and of coding agents' tools.
WRITTEN = [
    (
        {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "properties": {
                "mail": {
                    "type": "string",
                    "format": "email",
                    "pattern": r"^(?!\.)(?!.*\.\.)[\w'+.-]*[\w+-]@([a-zA-Z0-9][a-zA-Z0-9-]*\.)+[a-zA-Z]{2,}$",
                    "maxLength": 40,
                },
                "id": {"type": "string", "format": "cuid", "pattern": r'^c[^\s"-]{8,}$', "maxLength": 12},
                "count": {"type": "integer", "minimum": -SAFE, "maximum": SAFE},
                "site": {"type": "string", "format": "uri"},
                "host": {"type": "string", "format": "hostname"},
                "never": {"anyOf": [{"not": {}}, {"type": "null"}]},
                "self": {"$ref": "#"},
            },
            "required": ["mail", "id", "count"],
            "additionalProperties": False,
        },
        [{"mail": "a.b@c.org", "id": "c12345678", "count": SAFE, "site": "https://a.org:80/b?c=%20#d"}],
    ),
    (
        {
            "type": "object",
            "properties": {"path": {"type": "string"}, "url": {"type": "string", "x-note": 1}},
            "oneOf": [{"required": ["path"]}, {"required": ["url"]}],
        },
        [{"path": "a"}, {"url": "b"}],
    ),
    (
        {"oneOf": [{"const": number, "title": "A number"} for number in range(2000)]},
        [0, 1999],
    ),
    (
        {
            "enum": [1, 2.5, "a", None, True, [1, {"b": "c"}], {"d": []}],
            "type": ["number", "array", "object"],
        },
        [1, 2.5, [1, {"b": "c"}], {"d": []}],
    ),
    (
        {
            "allOf": [{"$ref": "#/definitions/a~1b%20c"}, {"properties": {"n": {"maximum": 5}}}],
            "definitions": {
                "a/b c": {"type": "object", "properties": {"n": {"type": "integer", "minimum": 4}}}
            },
            "additionalProperties": {"type": ["integer", "null"]},
            "propertyNames": {"maxLength": 1},
            "minProperties": 1,
            "maxProperties": 3,
        },
        [{"n": 4, "a": None}, {"b": 1}],
    ),
]

NAMES = ["a", "b", "é", 'q"']
SCALARS = [None, True, False, 0, 1, -1, 2, 6, 10, 0.5, -2.25, 100, "", "a", "ab", "abc", "é", "b\nb", "🙂"]


def random_value(generator, depth=0):
    """Its keys are in the order that random_schema() gives them."""
    choice = generator.random()
    if depth > 1 or choice < 0.5:
        return generator.choice(SCALARS)
    if choice < 0.75:
        return [random_value(generator, depth + 1) for _ in range(generator.randint(0, 3))]
    return {name: random_value(generator, depth + 1) for name in NAMES if generator.random() < 0.4}


def random_schema(generator, depth=0, may_refer=False):
    """Any keywords in any combination."""

    def inner(is_nested=True):
        return random_schema(generator, depth + 1, may_refer or is_nested)

    def some(items):
        return [item for item in items if generator.random() < 0.5]

    def number():
        return generator.choice([-2.25, -1, 0, 0.5, 1, 2, 7.125, 10, 99])

    def count():
        return generator.randint(0, 3)

    if depth > 0 and generator.random() < 0.1:
        return generator.choice([True, False, {"$ref": "#"} if may_refer else {}])
    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    groups = [
        {
            "minimum": number,
            "maximum": number,
            "exclusiveMinimum": number,
            "exclusiveMaximum": number,
            "multipleOf": lambda: generator.choice([0.25, 1.5, 2, 3]),
        },
        {
            "minLength": count,
            "maxLength": count,
            "pattern": lambda: generator.choice(["a", "^[a-é]+$", "^b"]),
        },
        {"enum": lambda: [random_value(generator) for _ in range(6)]},
    ]
    if depth < 3:
        groups += [
            {"items": inner, "prefixItems": lambda: [inner(), inner()], "minItems": count, "maxItems": count},
            {
                "items": lambda: {"type": some(types[:5]) or "string"},
                "uniqueItems": lambda: True,
                "minItems": count,
            },
            {
                "properties": lambda: {name: inner() for name in some(NAMES)},
                "required": lambda: some(some(NAMES)),
                "additionalProperties": inner,
            },
            {
                "patternProperties": lambda: {pattern: inner() for pattern in some(["^a", "b|é"])},
                "propertyNames": lambda: {"maxLength": count()},
                "minProperties": lambda: 1,
                "maxProperties": count,
            },
            {generator.choice(["anyOf", "allOf", "oneOf"]): lambda: [inner(False), inner(False)]},
        ]
    schema = {"type": some(types) or "object"} if generator.random() < 0.8 else {}
    for group in some(groups):
        schema |= {keyword: group[keyword]() for keyword in some(list(group))}
    if "properties" in schema or "patternProperties" in schema:
        schema.setdefault("additionalProperties", True)
    return schema


ATOMS = [
    "a",
    "b",
    "é",
    ".",
    "[ab]",
    "[^a]",
    "[a-é]",
    "[0-9]",
    r"[\w\W]",
    r"\D",
    r"\S",
    r"[^\s\d]",
    r"\x61",
    "🙂",
]
COUNTS = ["", "", "", "*", "+", "?", "{2}", "{0,2}", "{2,}", "*?", "{1,3}?"]


def random_pattern(generator, depth=0, has_assertions=True):
    def part():
        choice = generator.random()
        if has_assertions and choice < 0.1:
            return generator.choice("^$")
        if depth < 2 and has_assertions and choice < 0.3:
            opener, count = generator.choice([("(?=", ""), ("(?!", ""), ("(?:", "?"), ("(", "")])
            return f"{opener}{random_pattern(generator, depth + 1)}){count}"
        if depth < 2 and choice < 0.45:
            return f"({random_pattern(generator, depth + 1, False)}){generator.choice(COUNTS)}"
        return generator.choice(ATOMS) + generator.choice(COUNTS)

    return "|".join(
        "".join(part() for _ in range(generator.randint(0, 3))) for _ in range(generator.choice([1, 1, 2]))
    )
