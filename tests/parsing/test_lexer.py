"""The lexer's shortcuts give what its general rules give, at each feed."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from real_tokenizer import tokens_of
from strategies import any_turns, cuts
from support import cut_at

from dsv4_stream.parsing.lexing.lexer import Lexer

FIELDS = (
    *("kind", "text", "spelling", "lead", "start", "offset", "end"),
    *("marked", "tidy", "sure", "name", "string", "self_closing", "glued"),
)


def lex(chunks, takes_shortcuts, strict=False, reads_control_tags=True):
    lexemes, log = [], []
    lexer = Lexer(lexemes, 4096, strict, takes_shortcuts)
    lexer.reads_control_tags = reads_control_tags
    for chunk in chunks:
        plain = lexer.feed(chunk)
        listed = [x if isinstance(x, str) else [getattr(x, f) for f in FIELDS] for x in lexemes]
        log.append((listed, plain, lexer.held()))
        lexemes.clear()
    return log


@given(any_turns, cuts, st.integers(1, 6), st.booleans(), st.booleans())
def test_any_text_cut_anywhere(turn, cuts, size, strict, reads_control_tags):
    _, text = turn
    chunks = cut_at(text, cuts + list(range(0, len(text), size)))
    options = strict, reads_control_tags
    assert lex(chunks, True, *options) == lex(chunks, False, *options)


@given(any_turns)
def test_real_tokens(turn):
    tokens = tokens_of(turn[1])
    assert lex(tokens, True) == lex(tokens, False)


@pytest.mark.parametrize("held", ["", "\n", "\n\n", "\r", "<", "\n</", "<t", "</th", "< ", "<|"])
def test_every_short_token_after_what_is_held(held):
    for token in map("".join, itertools.product("\n\r</ thx?|｜‖", repeat=3)):
        chunks = ["a" + held, token, "ink>"]
        assert lex(chunks, True) == lex(chunks, False), chunks
