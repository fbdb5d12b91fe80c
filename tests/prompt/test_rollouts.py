"""`render` and `bridge`: a conversation's ids from turn to turn."""

import json
from array import array
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st
from real_tokenizer import decode, encode
from support import EOS, TOOLS, case_id, vectors

from dsv4_stream import PromptError, encode_segments, parse_message_from_completion_text
from dsv4_stream.format.dialects import DIALECTS

USER = {"role": "user", "content": "Hi"}
RESULT = {"role": "tool", "content": "ok"}
[THINK, THINK_END, EOS_ID] = encode("<think></think>" + EOS)
TEXTS = st.text("ab \n.>é京🙂", max_size=6)
TYPED = TEXTS | st.just(f"<think>), you MUST output your complete reasoning inside <think>{EOS}")


@st.composite
def rounds(draw, dialect):
    """An answer, the ids of its calls, and what the model is told next."""
    call_ids = [f"call_{index}" for index in range(draw(st.integers(0, 3)))]
    values = st.dictionaries(st.sampled_from("ab"), TEXTS | st.lists(st.integers()))
    calls = [
        {"id": each, "function": {"name": "f", "arguments": json.dumps(draw(values))}}
        for each in call_ids
    ]
    answer = {"role": "assistant", "content": draw(TEXTS), "tool_calls": calls}
    answer["reasoning_content"] = draw(TEXTS) + "Hm"
    told = [
        {"role": "tool", "tool_call_id": each, "content": draw(TYPED)}
        for each in draw(st.permutations(call_ids))
    ]
    roles = ["user", "system"] if dialect == "v4.1" else ["user"]
    for role in draw(st.lists(st.sampled_from(roles), min_size=not calls, max_size=2)):
        told.append({"role": role, "content": draw(TYPED)})
    return answer, call_ids, told


def sampled_ids(rendered, index):
    labelled = zip(rendered.ids, rendered.message_indices, rendered.sampled, strict=True)
    return [token for token, origin, is_sampled in labelled if origin == index and is_sampled]


@pytest.mark.parametrize("dialect", DIALECTS)
@given(data=st.data(), mode=st.sampled_from(["thinking", "chat"]), drops=st.booleans())
def test_bridge_equals_render(prompt_tokenizer, dialect, data, mode, drops):
    options = {"dialect": dialect, "drop_thinking": drops}
    messages = [{"role": "system", "content": "S"}, {**USER, "content": data.draw(TYPED)}]
    data.draw(st.sampled_from([{}, options, messages[0]]))["tools"] = TOOLS[:1]
    labelled = prompt_tokenizer.render(messages, mode, **options)
    ids = labelled.ids
    for answer, call_ids, told in data.draw(st.lists(rounds(dialect), min_size=1, max_size=3)):
        answered = prompt_tokenizer.render([*messages, answer], mode, **options)
        completion = sampled_ids(answered, len(messages))
        assert answered.ids == ids + completion
        read = parse_message_from_completion_text(decode(completion), mode, dialect=dialect)
        assert read["content"] == answer["content"]
        # Engines leave out the EOS, or pad after it.
        given = data.draw(st.sampled_from([completion, completion[:-1], [*completion, -1, -1]]))
        ids = prompt_tokenizer.bridge(ids, given, told, mode, call_ids=call_ids, **options)
        turn = labelled, [*completion, -1], told
        labelled = prompt_tokenizer.bridge(*turn, mode, call_ids=call_ids, **options)
        messages += [answer, *told]
        assert labelled == prompt_tokenizer.render(messages, mode, **options)
        assert ids == labelled.ids


@given(st.lists(st.sampled_from([THINK, THINK_END, 128803, 128804, 128825, 65, 66, 200])))
def test_whatever_was_sampled_stays(prompt_tokenizer, completion):
    prompt = prompt_tokenizer.render([USER], "thinking", tools=TOOLS[:1]).ids
    ids = prompt_tokenizer.bridge(prompt, completion, [RESULT], "thinking")
    closers = [EOS_ID] if THINK_END in completion else [THINK_END, EOS_ID]
    told = encode("<｜User｜><tool_result>ok</tool_result><｜Assistant｜><think>")
    assert ids == prompt + completion + closers + told


def test_an_answer_keeps_its_ids_when_its_reasoning_is_dropped(prompt_tokenizer):
    letters = [token for letter in "Hello" for token in encode(letter)]
    assert letters != encode("Hello")
    prompt = prompt_tokenizer.render([USER], "thinking").ids
    ids = prompt_tokenizer.bridge(prompt, [*letters, THINK_END, *letters], [USER], "thinking")
    assert ids == [*prompt[:-1], THINK_END, *letters, EOS_ID, *prompt[1:]]


@pytest.mark.parametrize(
    ("question", "mode"), [(USER, "chat"), ({**USER, "task": "action"}, "thinking")]
)
def test_a_cut_answer_without_reasoning_gets_only_an_eos(prompt_tokenizer, question, mode):
    prompt = prompt_tokenizer.render([question], mode).ids
    messages = [question, {"role": "assistant", "content": "Sea"}, USER]
    ids = prompt_tokenizer.bridge(prompt, encode("Sea"), [USER], mode)
    assert ids == prompt_tokenizer.render(messages, mode).ids


def test_a_reminder_is_not_dropped_with_the_reasoning_after_it(prompt_tokenizer):
    prompt = prompt_tokenizer.render(
        [USER, {"role": "latest_reminder", "content": "R"}], "thinking"
    )
    ids = prompt_tokenizer.bridge(prompt.ids, encode("Hm</think>Yes"), [USER], "thinking")
    assert "<｜latest_reminder｜>RHm</think>Yes" in decode(ids)


def test_bridge_takes_any_sequence_of_ids_and_changes_none(prompt_tokenizer):
    prompt, completion = prompt_tokenizer.render([USER], "chat").ids, encode("Yes")
    others = array("q", prompt), tuple(completion)
    expected = prompt_tokenizer.bridge(prompt, completion, [USER], "chat")
    assert prompt_tokenizer.bridge(*others, [USER], "chat") == expected
    assert (prompt, completion) == tuple(map(list, others))
    with pytest.raises(TypeError, match="token ids"):
        prompt_tokenizer.bridge(prompt, "Yes", [USER], "chat")
    with pytest.raises(PromptError, match="thinking_mode"):
        prompt_tokenizer.bridge(prompt, completion, [USER], "think")


@pytest.mark.parametrize("case", [c for c in vectors("encode") if "prompt" in c], ids=case_id)
def test_render_labels_every_id_of_the_prompt(prompt_tokenizer, case):
    messages, options = case["messages"], {**case["kwargs"], "dialect": case["dialect"]}
    rendered = prompt_tokenizer.render(messages, **options)
    assert rendered.ids == prompt_tokenizer.encode(encode_segments(messages, **options))
    assert len(rendered.ids) == len(rendered.message_indices) == len(rendered.sampled)
    for index, is_sampled in zip(rendered.message_indices, rendered.sampled, strict=True):
        assert not is_sampled or (index >= 0 and messages[index]["role"] == "assistant")


def test_messages_that_share_a_turn_keep_their_own_tokens(prompt_tokenizer):
    calls = [{"id": each, "function": {"name": "f"}} for each in "ab"]
    results = [{"role": "tool", "tool_call_id": each, "content": "京🙂" + each} for each in "ba"]
    answer = {"role": "assistant", "reasoning_content": "Hm", "tool_calls": calls}
    rendered = prompt_tokenizer.render([USER, answer, *results, USER], "thinking", tools=TOOLS)
    labels = zip(rendered.message_indices, rendered.sampled, strict=True)
    runs = [
        (*label, decode([token for _, token in run]))
        for label, run in groupby(zip(labels, rendered.ids, strict=True), lambda each: each[0])
    ]
    assert runs[0][:2] == (-1, False)
    assert runs[1:3] == [(0, False, "<｜User｜>Hi"), (1, False, "<｜Assistant｜><think>")]
    assert (*runs[3][:2], runs[3][2][:2], runs[3][2][-len(EOS) :]) == (1, True, "Hm", EOS)
    assert runs[4:] == [
        (2, False, "<｜User｜>"),
        (3, False, "<tool_result>京🙂a</tool_result>\n\n"),
        (2, False, "<tool_result>京🙂b</tool_result>\n\n"),
        (4, False, "Hi"),
        (-1, False, "<｜Assistant｜><think>"),
    ]


def test_closers_that_bridge_adds_are_not_sampled(prompt_tokenizer):
    first = prompt_tokenizer.render([USER], "thinking", tools=TOOLS)
    second = prompt_tokenizer.bridge(first, [65, 66], [RESULT], "thinking", tools=TOOLS)
    answer = [each for each in zip(second.ids, second.message_indices, strict=True) if each[1] == 1]
    assert [token for token, _ in answer] == [128804, THINK, 65, 66, THINK_END, EOS_ID]
    assert sampled_ids(second, 1) == [65, 66]
    assert first == prompt_tokenizer.render([USER], "thinking", tools=TOOLS)


def test_a_completion_of_a_prefill_belongs_to_its_message(prompt_tokenizer):
    start = {"role": "assistant", "content": "Sea", "wo_eos": True}
    first = prompt_tokenizer.render([USER, start], "chat")
    whole = prompt_tokenizer.render([USER, {"role": "assistant", "content": "Sea."}, USER], "chat")
    assert prompt_tokenizer.bridge(first, encode("." + EOS), [USER], "chat") == whole


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_answer_of_weight_0_is_written_but_not_sampled(prompt_tokenizer, dialect):
    def render(*weights):
        answers = [{"role": "assistant", "content": "A", "weight": each} for each in weights]
        messages = [message for answer in answers for message in (USER, answer)]
        return prompt_tokenizer.render(messages, "chat", dialect=dialect)

    weighted, plain = render(0, 1), render(None, None)
    assert (weighted.ids, weighted.message_indices) == (plain.ids, plain.message_indices)
    assert sampled_ids(weighted, 1) == []
    assert sampled_ids(weighted, 3) == sampled_ids(plain, 1) == encode("A" + EOS)


def test_half_a_surrogate_pair_is_rendered_as_the_replacement_character(prompt_tokenizer):
    given, mended = ([{**USER, "content": text}, USER] for text in ("a\ud83d", "a\ufffd"))
    assert prompt_tokenizer.render(given, "chat") == prompt_tokenizer.render(mended, "chat")
