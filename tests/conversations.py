"""A generator of Chat Completions histories."""

import json

from hypothesis import strategies as st
from strategies import json_values, names, prose

texts = prose.filter(bool)
parts = st.lists(texts.map(lambda text: {"type": "text", "text": text}), min_size=1, max_size=2)
contents = texts | parts
# recipe respells numbers, which is one of the differences that `docs/chat.md` lists.
arguments = st.dictionaries(names, json_values, max_size=3).filter(
    lambda value: (
        json.loads(json.dumps(value), parse_float=str, parse_int=lambda n: int(n[:15])) == value
    )
)


@st.composite
def conversations(draw):
    messages = [{"role": "system", "content": "S" + draw(prose)}] * draw(st.integers(0, 1))
    for _ in range(draw(st.integers(1, 3))):
        if messages and messages[-1]["role"] in ("user", "tool"):
            messages.append({"role": "assistant", "content": draw(prose), "reasoning_content": "R"})
        messages += [{"role": "user", "content": draw(contents)}] * draw(st.integers(1, 2))
        for _ in range(draw(st.integers(0, 2))):
            calls = [
                {
                    "id": f"call_{len(messages)}_{index}",
                    "type": "function",
                    "function": {
                        "name": "shell",
                        "arguments": json.dumps(each, ensure_ascii=False),
                    },
                }
                for index, each in enumerate(draw(st.lists(arguments, min_size=1, max_size=3)))
            ]
            answer = {"content": draw(prose), "reasoning_content": draw(prose), "tool_calls": calls}
            messages.append({"role": "assistant", **answer})
            for call in draw(st.permutations(calls)):
                messages.append(
                    {"role": "tool", "tool_call_id": call["id"], "content": draw(contents)}
                )
    return messages
