"""The cases in `vectors/`, and the fixtures of `canitoolcall`."""

import builtins
import copy
import json
import os
from pathlib import Path

import pytest
from laws import check_events
from real_tokenizer import encode
from support import (
    calls_of,
    canitoolcall_fixtures,
    case_id,
    fault_kinds,
    is_expected,
    merged,
    outcome,
    run,
    splits,
    vectors,
)

from dsv4_stream import (
    FaultKind,
    StreamParser,
    collect,
    encode_messages,
    encode_segments,
    parse_message_from_completion_text,
)

ACCEPTED = [case for case in vectors("parse") if "message" in case]
FIXTURES = canitoolcall_fixtures()


@pytest.mark.parametrize("case", vectors("encode"), ids=case_id)
def test_encode(case):
    messages, options = case["messages"], {**case["kwargs"], "dialect": case["dialect"]}
    before = copy.deepcopy((messages, options))
    if "error" in case:
        with pytest.raises(getattr(builtins, case["error"])):
            encode_messages(messages, **options)
        return
    assert encode_messages(messages, **options) == case["prompt"]
    assert "".join(text for text, _ in encode_segments(messages, **options)) == case["prompt"]
    assert (messages, options) == before


@pytest.mark.parametrize("case", ACCEPTED, ids=case_id)
def test_strict_accepts(case):
    text, mode, dialect = case["text"], case["thinking_mode"], case["dialect"]
    assert parse_message_from_completion_text(text, mode, dialect=dialect) == case["message"]
    for chunks in splits(text):
        assert collect(run(chunks, mode, dialect=dialect, strict=True), dialect) == case["message"]


@pytest.mark.parametrize("case", [c for c in vectors("parse") if "error" in c], ids=case_id)
def test_strict_rejects_at_one_place_however_split(case):
    places = set()
    for chunks in splits(case["text"]):
        with pytest.raises(getattr(builtins, case["error"])) as raised:
            run(chunks, case["thinking_mode"], dialect=case["dialect"], strict=True)
        places.add((raised.value.kind, raised.value.offset))
    assert len(places) == 1


def is_well_formed(case):
    """The reference also accepts an empty block and values that are not JSON."""
    values = case["text"].split('string="false">')[1:]
    try:
        for value in values:
            json.loads(value.split("</｜DSML｜")[0], parse_constant=int)
    except ValueError:
        return False
    return bool(case["message"]["tool_calls"]) or "｜DSML｜" not in case["text"]


@pytest.mark.parametrize("case", [c for c in ACCEPTED if is_well_formed(c)], ids=case_id)
def test_default_mode_agrees_with_strict_on_good_output(case):
    without_eos = case["text"].removesuffix("<｜end▁of▁sentence｜>")
    for chunks in [*splits(case["text"]), *splits(without_eos)]:
        events = run(chunks, case["thinking_mode"], dialect=case["dialect"])
        assert collect(events, case["dialect"]) == case["message"]
        assert fault_kinds(events) == []


@pytest.mark.parametrize("case", vectors("faults"), ids=case_id)
def test_fault(case):
    options = {"dialect": case["dialect"], "tools": case["tools"], "finish": case["finish"]}
    whole = run(case["text"], case["thinking_mode"], **options)
    assert is_expected(outcome(whole), case)
    check_events(whole)
    for chunks in splits(case["text"]):
        assert merged(run(chunks, case["thinking_mode"], **options)) == merged(whole)
    if case["kind"] == "last-block-runs":  # nothing is wrong with it
        return
    # The first is a quotation, so no fault; the second is cut inside the name, so truncated.
    if "keep-" in case["id"] or case["id"] in ("think-tags-4", "runaway-name-3"):
        return
    is_named = case["kind"] in list(FaultKind)
    assert case["kind"] in fault_kinds(whole) if is_named else fault_kinds(whole)


@pytest.mark.parametrize("case", vectors("faults"), ids=case_id)
def test_fault_from_ids(case, vocabulary):
    options = {"dialect": case["dialect"], "tools": case["tools"], "vocabulary": vocabulary}
    parser = StreamParser(case["thinking_mode"], **options)
    events = parser.feed_ids(encode(case["text"])) + parser.finish(case["finish"])
    assert is_expected(outcome(events), case)


def test_all_fixtures_are_found():
    assert len(FIXTURES) == 56


def assert_fixture_passes(fixture, parser, events):
    reason = "length" if "truncated" in fixture["tags"] else "stop"
    message = collect(events + parser.finish(reason))
    expected = fixture.get("expected")
    if expected is None:
        assert message["tool_calls"] == []
        return
    assert message["content"] == (expected.get("content") or "")
    assert message["reasoning_content"] == (expected.get("reasoning_content") or "")
    assert calls_of(message) == expected["tool_calls"]


def fixture_parser(fixture, **options):
    prompt = fixture["generation_prompt"]
    return StreamParser.after(prompt, dialect=fixture["dialect"], tools=fixture["tools"], **options)


@pytest.mark.parametrize("fixture", FIXTURES, ids=case_id)
def test_canitoolcall_text(fixture):
    for chunks in splits(fixture["raw_output"]):
        parser = fixture_parser(fixture)
        assert_fixture_passes(fixture, parser, [e for each in chunks for e in parser.feed(each)])


@pytest.mark.parametrize("fixture", [f for f in FIXTURES if f["dialect"] != "v3.2"], ids=case_id)
def test_canitoolcall_ids(fixture, vocabulary):
    parser = fixture_parser(fixture, vocabulary=vocabulary)
    events = [e for each in fixture["output_token_ids"] for e in parser.feed_ids([each])]
    assert_fixture_passes(fixture, parser, events)


@pytest.mark.skipif("DSV4_OFFICIAL" not in os.environ, reason="see docs/contributing.md")
def test_official_pairs():
    inputs = sorted(Path(os.environ["DSV4_OFFICIAL"]).glob("*/test_input*.json"))
    assert inputs
    for path in inputs:
        given = json.loads(path.read_bytes())
        given = given if isinstance(given, dict) else {"messages": given}
        if given.get("tools"):
            given["messages"][0]["tools"] = given["tools"]
        output = path.with_name(path.stem.replace("input", "output") + ".txt")
        expected, folder = output.read_bytes().decode(), path.parent.name
        # Most inputs do not say whether the model thinks.
        is_chat = path.stem.endswith("_4") or folder == "v4.1-1017"
        mode = given.get("thinking_mode", "chat" if is_chat else "thinking")
        for dialect in ["v4", "v4-0731"] if folder == "v4" else [folder.partition("-")[0]]:
            segments = encode_segments(
                given["messages"],
                mode,
                reasoning_effort=given.get("reasoning_effort"),
                dialect=dialect,
            )
            prompt = "".join(segment.text for segment in segments)
            assert prompt == (expected.strip() if dialect == "v3.2" else expected), path
