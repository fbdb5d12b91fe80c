"""Coverage-guided fuzzing of the parser's laws with atheris: `make fuzz`."""

import sys

import atheris

with atheris.instrument_imports(include=["dsv4_stream"]):
    from fragments import FRAGMENTS
    from laws import check_events, check_nothing_is_lost
    from support import TOOLS, merged, run

    from dsv4_stream import FormatError


def strictly(chunks, mode):
    try:
        return merged(run(chunks, mode, strict=True))
    except FormatError as error:
        return error.kind, error.offset


def check(data):
    if len(data) < 3:
        return
    choices, size, cut, *rest = data
    # High bytes stand for whole fragments, so that mutations reach deep states.
    text = "".join(chr(byte) if byte < 128 else FRAGMENTS[byte % len(FRAGMENTS)] for byte in rest)
    mode = ("chat", "thinking")[choices & 1]
    tools = (None, TOOLS)[choices >> 1 & 1]
    ending = ("stop", "stop", "length", None)[choices >> 2 & 3]
    size = size % 9 + 1
    chunks = [text[start : start + size] for start in range(0, len(text), size)]

    events = run(text, mode, ending, tools=tools)
    check_events(events)
    check_nothing_is_lost(text, events)
    assert merged(run(chunks, mode, ending, tools=tools)) == merged(events), text
    assert strictly(chunks, mode) == strictly(text, mode), text
    shortened = run(text[: len(text) * cut // 256], mode, "length", tools=tools)
    check_events(shortened)


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-max_len=100", "-len_control=0"], check)
    atheris.Fuzz()
