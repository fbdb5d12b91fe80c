"""Checking replies against schemas: what passes, and the limits on what it may cost."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from typing import Annotated, Generic, Literal, TypeVar
from uuid import UUID

import pydantic
import pytest

from dsv4_stream.chat import ChatRequest, RequestError
from dsv4_stream.serving import ReplyError
from dsv4_stream.serving.turns import checks

TEXT = {"type": "string"}
QUESTION = {"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "none"}
DRAFTS = [
    *[f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 6, 7)],
    *[f"https://json-schema.org/draft/{month}/schema" for month in ("2019-09", "2020-12")],
]
# Each fails in time that doubles with every letter.
BACKTRACKING = {"not": {"pattern": r"^(a|a)*\1b(?=c)"}}
LETTERS = "a" * 60


def request(schema):
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    return ChatRequest.parse({**QUESTION, "response_format": wanted})


def problem(schema, value):
    return checks.Checks(request(schema)).of_answer(json.dumps(value))


@pytest.mark.parametrize("draft", [None, *DRAFTS])
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"format": "email"}, "a@b.co", "no no"),
        ({"dependentRequired": {"items": ["b"]}}, {"items": 1, "b": 2}, {"items": 1}),
        ({"format": "uuid"}, str(UUID(int=1)), "1"),
        ({"format": "unheard-of", **TEXT}, "x", 1),
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a,b"),
        ({"pattern": r"^[+-\d]{2}\\d-\@\ {x}$"}, r"-1\d-@ {x}", r",1\d-@ {x}"),
        ({"pattern": r"^(?P<a>\p{L}{,2})\Z"}, "城市", "abc"),
        ({"patternProperties": {r"^[\w-.]+$": TEXT}}, {"a-b": ""}, {"a-b": 1}),
        ({"items": [TEXT, {"$ref": "#/items/0"}]}, ["a", "b", 3], ["a", 2]),
        ({"items": [TEXT], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"maximum": 0, "exclusiveMaximum": False}, 0, 1),
        ({"exclusiveMinimum": 0}, 1, 0),
        ({**TEXT, "nullable": True, "description": None, "examples": "a"}, None, 1),
        ({"$ref": "#/definitions/A[b] 城", "definitions": {"A[b] 城": TEXT}}, "a", 1),
        ({"items": {"$id": "#/items", **TEXT}}, ["a"], [1]),
        ({"$ref": "#a", "definitions": {"b": {"$id": "#a", **TEXT}}}, "a", 1),
        ({"type": "array", "items": {"$recursiveRef": "#"}}, [[]], [1]),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        ({"const": {"items": [None], "examples": None}}, {"items": [None], "examples": None}, {}),
        ({"properties": {"examples": TEXT, "const": {"const": None}}}, {}, {"examples": 1}),
    ],
    ids=str,
)
def test_what_generators_write_is_understood_under_every_draft(draft, schema, good, bad):
    schema = {"$schema": draft, **schema} if draft else schema
    assert problem(schema, good) is None
    assert "breaks its response_format" in problem(schema, bad)


def test_pydantics_schemas_take_what_it_dumps():
    Item = TypeVar("Item")

    class Page(pydantic.BaseModel, Generic[Item]):
        items: tuple[Item, date]

    class Order(pydantic.BaseModel):
        kind: Literal["a", "b"] | None
        price: Annotated[Decimal, pydantic.Field(gt=0, max_digits=5, decimal_places=2)]
        name: Annotated[str, pydantic.Field(pattern=r"^[\w\-\ ]+\@\z")]
        page: Page[UUID]
        parts: "list[Order]" = []

    page = {"items": (UUID(int=1), date(2027, 1, 2))}
    value = Order(kind=None, price="1.50", name="a b@", page=page).model_dump(mode="json")
    schema = Order.model_json_schema()
    assert problem(schema, {**value, "parts": [value]}) is None
    assert problem(schema, {**value, "parts": [{**value, "name": 7}]}).endswith(
        '7 is not of type "string", at /parts/0/name'
    )


@pytest.mark.parametrize("text", ["NaN", "{", '"\\ud83d"', "[" * 100_000])
def test_what_is_not_json_text_never_passes(text):
    assert checks.Checks(request({"type": ["number", "string"], "minLength": 1})).of_answer(text)


def test_a_long_value_does_not_hide_its_flaw():
    assert problem({"maxLength": 5}, "x" * 9000).endswith("is longer than 5 characters")


@pytest.mark.parametrize("schema", [{"type": "text"}, {"pattern": "("}, {"$ref": "#/nowhere"}])
def test_an_invalid_schema_is_refused_every_time(schema):
    for _ in range(2):
        with pytest.raises(RequestError, match="needs a valid JSON schema"):
            request(schema).turn(None)


def test_schemas_that_were_seen_are_not_compiled_again(monkeypatch):
    asked, ask = [], checks._ask  # noqa: SLF001
    monkeypatch.setattr(checks, "_ask", lambda job: asked.append(job) or ask(job))
    monkeypatch.setattr(checks, "_usable", set())
    monkeypatch.setattr(checks, "_MOST_REMEMBERED", 2)
    counts = []
    for number in (1, 2, 1, 2, 3, 1):
        request({"const": number}).turn(None)
        counts.append(len(asked))
    assert counts == [1, 2, 2, 2, 3, 4]


def test_a_wrong_leaf_in_a_recursive_union_is_found():
    node = {"$ref": "#"}
    kinds = [{"properties": {"of": node, "op": {"const": op}}} for op in range(12)]
    schema = {"type": "object", "anyOf": kinds}
    for leaf, found in (({}, None), (1, "the answer breaks its response_format")):
        value = leaf
        for _ in range(30):
            value = {"op": 11, "of": value}
        said = problem(schema, value)
        assert (said and said.partition(":")[0]) == found


@pytest.fixture
def short_limits(monkeypatch):
    monkeypatch.setitem(checks._SECONDS, "check", 0.2)  # noqa: SLF001


@pytest.mark.usefixtures("short_limits")
def test_a_reply_that_cannot_be_checked_is_an_error():
    completion = next(iter(request(BACKTRACKING).turn(None, retries=0)))
    completion.feed(json.dumps(LETTERS))
    with pytest.raises(ReplyError, match=r"could not be checked .* more than is allowed"):
        completion.finish("stop")
    assert problem(TEXT, "a") is None


@pytest.mark.usefixtures("short_limits")
def test_many_slow_checks_share_the_limit_of_their_turn(monkeypatch):
    monkeypatch.setattr(checks, "_SECONDS_OF_A_TURN", 0.3)
    turn = checks.Checks(request(BACKTRACKING))
    assert turn.of_answer('"b"') is None
    for text in (LETTERS, LETTERS, "b"):
        assert "could not be checked" in turn.of_answer(json.dumps(text))


def test_other_checks_go_on_during_a_slow_one(monkeypatch):
    slow, quick = checks.Checks(request(BACKTRACKING)), checks.Checks(request(TEXT))
    taken, has_begun, take = [], threading.Event(), checks._take_process  # noqa: SLF001

    def take_and_tell():
        taken.append(take())
        has_begun.set()
        return taken[-1]

    monkeypatch.setattr(checks, "_take_process", take_and_tell)
    monkeypatch.setitem(checks._SECONDS, "check", 60)  # noqa: SLF001
    monkeypatch.setattr(slow, "_seconds_left", 60)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(slow.of_answer, json.dumps(LETTERS))
        has_begun.wait()
        assert (quick.of_answer('"a"'), pending.done()) == (None, False)
        taken[0].kill()
        assert "could not be checked" in pending.result()


UNDER_A_CAP = """
import json, resource, sys
from dsv4_stream.chat import ChatRequest, RequestError
from dsv4_stream.serving.turns.checks import Checks

resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for body, text in json.load(sys.stdin):
    try:
        print(Checks(ChatRequest.parse(body)).of_answer(text))
    except RequestError as error:
        print(error)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10, "jsonschema_rs" in sys.modules)
"""


def doubling(keyword, **more):
    """Forty definitions, each of which refers to the next one twice."""
    steps = {
        str(at): {keyword: [{"$ref": f"#/$defs/{at + 1}", "minProperties": n} for n in (0, 1)]}
        | more
        for at in range(40)
    }
    return {"$ref": "#/$defs/0", "$defs": {**steps, "40": {"required": ["b"]}}}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory")
def test_no_schema_passes_the_limits():
    chain = {str(at): {"items": {"$dynamicRef": f"#/$defs/{at + 1}"}} for at in range(20_000)}
    cases = [
        (doubling("anyOf"), {"a": 1}),
        (doubling("oneOf", unevaluatedProperties=False), {"a": 1}),
        (doubling("allOf", unevaluatedProperties=False), {"a": 1, "b": 1}),
        ({"$ref": "#/$defs/0", "type": "null", "$defs": {**chain, "20000": TEXT}}, 1),
        ({"pattern": "^((a{1,1000}){1,1000}){1,1000}$"}, "b"),
        ({"uniqueItems": True}, [[at] for at in [*range(100_000), 99_999]]),
    ]
    wanted = [{"type": "json_schema", "json_schema": {"name": "n", "schema": s}} for s, _ in cases]
    jobs = [
        ({**QUESTION, "response_format": each}, json.dumps(value))
        for each, (_, value) in zip(wanted, cases, strict=True)
    ]
    command = [sys.executable, "-c", UNDER_A_CAP]
    done = subprocess.run(command, input=json.dumps(jobs), text=True, capture_output=True)
    *said, last = done.stdout.splitlines()
    assert (done.returncode, len(said), "None" in said) == (0, len(cases), False), done.stderr
    megabytes, has_imported = last.split()
    assert (int(megabytes) <= 512, has_imported) == (True, "False")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory")
def test_a_check_that_needs_too_much_memory_fails(monkeypatch):
    monkeypatch.setitem(checks._SECONDS, "check", 60)  # noqa: SLF001
    monkeypatch.setattr(checks, "_SECONDS_OF_A_TURN", 60)
    text = "[" + '{"":0},' * 3_000_000 + "0]"  # valid, and over 512 MB as objects
    assert "could not be checked" in checks.Checks(request({"type": "array"})).of_answer(text)


def test_a_turn_with_no_schema_starts_no_process(monkeypatch):
    monkeypatch.setattr(checks, "_ask", None)
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "text"}}}]
    turn = checks.Checks(ChatRequest.parse({**QUESTION, "tools": tools}))
    assert (turn.has_schemas, turn.of_answer("x")) == (False, None)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_has_checkers_of_its_own():
    idle = checks._idle  # noqa: SLF001
    assert problem(TEXT, "a") is None
    ours = idle[-1]
    if not (child := os.fork()):
        try:
            os._exit(problem(TEXT, "a") is not None or idle[-1] is ours)
        finally:
            os._exit(2)
    assert (os.waitpid(child, 0)[1], problem(TEXT, "a"), idle[-1]) == (0, None, ours)
