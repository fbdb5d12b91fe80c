"""Images in the three protocols: served in `v4.1`, and refused or noted where they cannot be."""

import json
import pickle
from base64 import b64encode
from itertools import chain

import deepseek_recipe as recipe
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tokenizer_path

from dsv4_stream import encode_segments
from dsv4_stream.chat import ChatRequest, RequestError
from dsv4_stream.messages import MessagesRequest
from dsv4_stream.responses import ResponsesRequest

TOKEN = "<｜deepseek_image｜>"
SPELLINGS = recipe.SpecialTokens(image=TOKEN)
NOTE = "[Unsupported Image]"
each_protocol = pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])
OURS = {"chat": ChatRequest, "messages": MessagesRequest, "responses": ResponsesRequest}
THEIRS = {
    "chat": recipe.ChatCompletionRequest,
    "messages": recipe.MessagesRequest,
    "responses": recipe.ResponsesRequest,
}


def data(number):
    return b64encode(b"image %d" % number).decode()


def url(number):
    return f"data:image/png;base64,{data(number)}"


def part(protocol, piece):
    """A string is a text, and a number is an image."""
    if isinstance(piece, str):
        return {"type": "input_text" if protocol == "responses" else "text", "text": piece}
    source = {"type": "base64", "media_type": "image/png", "data": data(piece)}
    return {
        "chat": {"type": "image_url", "image_url": {"url": url(piece)}},
        "messages": {"type": "image", "source": source},
        "responses": {"type": "input_image", "image_url": url(piece)},
    }[protocol]


def said(protocol, role, *pieces):
    return [{"role": role, "content": [part(protocol, piece) for piece in pieces]}]


def tool_round(protocol, results):
    """Calls in the order of their ids, and then their results in the order given."""
    ids = sorted(results)
    parts = {key: [part(protocol, piece) for piece in pieces] for key, pieces in results.items()}
    function = {"name": "look", "arguments": '{"at": 1}'}
    if protocol == "chat":
        calls = [{"id": key, "type": "function", "function": function} for key in ids]
        answers = [{"role": "tool", "tool_call_id": key, "content": parts[key]} for key in parts]
        return [{"role": "assistant", "tool_calls": calls}, *answers]
    if protocol == "responses":
        calls = [{"type": "function_call", "call_id": key, **function} for key in ids]
        kind = "function_call_output"
        return calls + [{"type": kind, "call_id": key, "output": parts[key]} for key in parts]
    calls = [{"type": "tool_use", "id": key, "name": "look", "input": {"at": 1}} for key in ids]
    answers = [{"type": "tool_result", "tool_use_id": key, "content": parts[key]} for key in parts]
    return [{"role": "assistant", "content": calls}, {"role": "user", "content": answers}]


def body_of(protocol, history):
    body = {"model": "DeepSeek-V4.1-Flash"}
    if protocol == "responses":
        return {**body, "input": history, "reasoning": {"effort": "none"}}
    return {**body, "messages": history, "max_tokens": 9, "thinking": {"type": "disabled"}}


def parse(protocol, *histories, dialect="v4.1"):
    return OURS[protocol].parse(body_of(protocol, [*chain(*histories)]), dialect)


@pytest.fixture(scope="module")
def their_encoding():
    described = tokenizer_path().read_text(encoding="utf-8")
    described = described.replace("<｜place▁holder▁no▁799｜>", "<｜System｜>")
    tokenizer = recipe.Tokenizer.from_str(described.replace("<｜image2｜>", TOKEN))
    return recipe.DeepseekV41Encoding().with_special_tokens(SPELLINGS).with_tokenizer(tokenizer)


PIECES = st.lists(st.sampled_from(["a", "b.", TOKEN]) | st.integers(0, 99), min_size=1, max_size=3)
RESULTS = st.dictionaries(st.sampled_from("abc"), PIECES, min_size=1)


@each_protocol
@given(first=PIECES, rounds=st.lists(RESULTS, max_size=2), last=st.none() | PIECES)
def test_the_ids_and_the_images_are_deepseek_recipes(
    prompt_tokenizer, their_encoding, protocol, first, rounds, last
):
    history = said(protocol, "user", *first)
    for number, results in enumerate(rounds):
        history += tool_round(protocol, {f"{key}{number}": results[key] for key in results})
    if last:
        history += [{"role": "assistant", "content": "Seen."}, *said(protocol, "user", *last)]
    theirs = THEIRS[protocol](json.dumps(body_of(protocol, history)).encode())
    conversation = theirs.convert(
        recipe.ConversionOptions().with_special_tokens(SPELLINGS)
    ).conversation
    sources = their_encoding.render_conversation(conversation).image_sources
    urls = [s.data_url or f"data:image/png;base64,{b64encode(s.data).decode()}" for s in sources]

    request = parse(protocol, history)
    completion = next(iter(request.turn(prompt_tokenizer)))
    assert completion.ids == their_encoding.encode(conversation)
    assert completion.images == request.images == urls
    assert completion.ids.count(recipe.IMAGE_SPECIAL_TOKEN_ID) == len(urls)


@each_protocol
def test_images_follow_their_results_into_the_order_of_the_calls(protocol):
    results = tool_round(protocol, {"b": [2, "and", 3], "a": [1]})
    request = parse(protocol, said(protocol, "user", 0), results, said(protocol, "user", 4))
    assert request.images == [*map(url, range(5))]


@each_protocol
def test_an_instruction_may_hold_images_early_or_late(protocol):
    early, late = said(protocol, "system", "Logo:", 1), said(protocol, "system", 3, "Now.")
    request = parse(protocol, early, said(protocol, "user", 2), late)
    assert request.images == [url(1), url(2), url(3)]
    assert f"Logo:\n\n{TOKEN}<｜User｜>{TOKEN}<｜System｜>{TOKEN}\n\nNow." in request.prompt


def test_a_request_has_the_segments_of_the_encoder():
    history = said("chat", "system", 1) + said("chat", "user", "a", 2, 3)
    history += tool_round("chat", {"a": [4, "b"]})
    assert parse("chat", history).segments == encode_segments(history, "chat", dialect="v4.1")


@each_protocol
def test_an_image_in_an_answer_is_a_note(protocol):
    question = said(protocol, "user", "Draw.")
    request = parse(protocol, question, said(protocol, "assistant", 1), question)
    assert request.images == []
    assert f"</think>{NOTE}<" in request.prompt


def test_an_image_in_reasoning_is_a_note():
    reasoning = {"type": "reasoning", "content": [part("responses", 1)]}
    history = [*said("responses", "user", "?"), reasoning, *tool_round("responses", {"a": ["."]})]
    assert f"<think>{NOTE}</think>" in ResponsesRequest.parse({"input": history}, "v4.1").prompt


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ({"type": "image_url", "image_url": "https://a.example/b"}, "https://a.example/b"),
        (
            {"type": "image", "source": {"type": "url", "url": "https://a.example"}},
            "https://a.example",
        ),
        ({"type": "image", "url": url(1)}, url(1)),
        ({"type": "image", "image": url(1)}, url(1)),
        ({"type": "image", "data": "AA==", "mimeType": "image/gif"}, "data:image/gif;base64,AA=="),
    ],
)
def test_other_spellings_of_an_image(image, expected):
    assert parse("chat", [{"role": "user", "content": [image]}]).images == [expected]


@pytest.mark.parametrize(
    "fields", [{"file_id": "file-1"}, {"image_url": 7}, {"source": {"url": []}}]
)
def test_an_image_with_no_url_cannot_be_served(fields):
    attached = [{"role": "user", "content": [{"type": "input_image", **fields}]}]
    with pytest.raises(RequestError, match=r"input\[0\].content\[0\].type: .* data or a URL"):
        parse("responses", attached)
    assert NOTE in parse("responses", attached, tool_round("responses", {"a": ["."]})).prompt


@each_protocol
@pytest.mark.parametrize("dialect", ["v4", "v4-0731", "v3.2"])
def test_another_dialect_refuses_what_is_attached_and_notes_the_history(protocol, dialect):
    attached, more = said(protocol, "user", "See", 1), said(protocol, "user", "Well?")
    for history in (attached, attached + more):
        with pytest.raises(RequestError, match=rf"\[0\].content\[1\].type: {dialect} .* v4.1"):
            parse(protocol, history, dialect=dialect)
    request = parse(protocol, attached, tool_round(protocol, {"a": [2]}), dialect=dialect)
    assert (request.images, request.prompt.count(NOTE)) == ([], 2)


def test_every_completion_of_a_turn_has_the_images(prompt_tokenizer):
    body = {"messages": said("chat", "user", 1), "tool_choice": "required"}
    request = ChatRequest.parse({**body, "tools": [{"function": {"name": "look"}}]}, "v4.1")
    completions = iter(pickle.loads(pickle.dumps(request)).turn(prompt_tokenizer))
    first = next(completions)
    first.feed("Hm.</think>")
    first.finish("stop")
    assert first.images == next(completions).images == [url(1)]
