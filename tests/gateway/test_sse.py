"""The reader of server-sent events."""

from codecs import BOM_UTF8
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai._streaming import SSEDecoder
from servers import ask, frames

from dsv4_stream.format.sse import EVENT_END, LONGEST_EVENT, EventSplitter, read_field

LINES = ["", "", "data: {}", "data:  é ", "data:a:b", "data", ": data: no", "id: 1", "datum: no"]


def split(pieces):
    splitter = EventSplitter()
    return [event for piece in pieces for event in splitter.feed(piece)] + splitter.finish()


@given(
    st.lists(st.tuples(st.sampled_from(LINES), st.sampled_from(["\n", "\r", "\r\n"]))),
    st.sampled_from([b"", BOM_UTF8]),
    st.lists(st.integers(0, 80)),
)
def test_any_framing_in_any_pieces_reads_as_in_the_sdk(lines, mark, cuts):
    stream = "".join(line + end for line, end in lines).encode()
    plain = b"".join(line + b"\n" for line in stream.splitlines()) + EVENT_END
    expected = [event.data for event in SSEDecoder().iter_bytes(iter([plain])) if event.data]
    events = split((mark + stream)[a:b] for a, b in pairwise([0, *sorted(cuts), None]))
    assert list(filter(None, map(read_field, events))) == expected
    assert b"".join(event + EVENT_END for event in events).rstrip(b"\n") == plain.rstrip(b"\n")


@pytest.mark.parametrize("end", [b"\n", b"\r", b"\r\n"])
def test_an_event_does_not_wait_for_the_next(end):
    assert EventSplitter().feed(b"data: 1" + end * 2) == [b"data: 1"]


def test_the_limit_is_that_of_one_event():
    piece = b"x" * (LONGEST_EVENT // 4)
    assert len(split([piece, EVENT_END] * 5)) == 5
    for pieces in ([piece] * 5, [piece * 5 + EVENT_END]):
        with pytest.raises(ValueError, match="over 64 MiB"):
            split(pieces)


@pytest.mark.parametrize("end", [b"\n", b"\r", b"\r\n"])
def test_the_gateway_reads_any_framing(served, backend, end):
    stream = b"".join(frames("Hm.</think>Hello.")[:-2])[:-1].replace(b', "text"', b',\ndata:"text"')
    backend.play([BOM_UTF8 + stream.replace(b"\n", end) + end * (end == b"\r")])
    reply = ask(served)
    assert (reply["reasoning_content"], reply["content"]) == ("Hm.", "Hello.")
