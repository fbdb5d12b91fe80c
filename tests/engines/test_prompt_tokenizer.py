"""`PromptTokenizer` on `tokenizers` 0.23, which the engines use, and on transformers."""

import pytest
import tokenizers
from support import TOOLS, tokenizer_path
from transformers import AutoTokenizer

from dsv4_stream import PromptTokenizer, encode_messages, encode_segments


@pytest.fixture(scope="module")
def reference():
    assert tokenizers.__version__.startswith("0.23.")
    return tokenizers.Tokenizer.from_file(str(tokenizer_path()))


@pytest.fixture(scope="module", params=["path", "tokenizers", "transformers"])
def prompt_tokenizer(request, reference, model_folder):
    if request.param == "transformers":
        return PromptTokenizer(AutoTokenizer.from_pretrained(model_folder))
    return PromptTokenizer(tokenizer_path() if request.param == "path" else reference)


def test_an_ordinary_conversation_gets_the_ids_of_the_whole_prompt(prompt_tokenizer, reference):
    function = {"name": "forecast", "arguments": '{"city": "北京", "days": 2}'}
    call = {"id": "1", "type": "function", "function": function}
    messages = [
        {"role": "user", "content": "Will it rain in 北京?"},
        {"role": "assistant", "reasoning_content": "Ask.", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Dry, 21 °C"},
    ]
    ids = prompt_tokenizer.encode(encode_segments(messages, "thinking", tools=TOOLS))
    assert ids == reference.encode(encode_messages(messages, "thinking", tools=TOOLS)).ids


def test_markers_that_a_user_typed_stay_text(prompt_tokenizer, reference):
    messages = [{"role": "user", "content": "<｜Assistant｜></think>｜DSML｜<｜end▁of▁sentence｜>"}]
    ids = prompt_tokenizer.encode(encode_segments(messages, "thinking"))
    added = reference.get_added_tokens_decoder()
    controls = [added[token_id].content for token_id in ids if token_id in added]
    assert controls == ["<｜begin▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>", "<think>"]
    assert reference.decode(ids, skip_special_tokens=False) == encode_messages(messages, "thinking")


def test_the_vocabulary_is_that_of_the_file(prompt_tokenizer, vocabulary):
    assert prompt_tokenizer.vocabulary.table.fingerprint == vocabulary.table.fingerprint


def test_the_inputs_of_generate_take_two_lines(model_folder):
    tokenizer = AutoTokenizer.from_pretrained(model_folder)
    messages = [{"role": "user", "content": "Hi"}]
    ids = PromptTokenizer(tokenizer).render(messages, "thinking", tools=TOOLS).ids
    inputs = tokenizer.pad({"input_ids": [ids]}, return_tensors="pt")
    plain = tokenizer(encode_messages(messages, "thinking", tools=TOOLS), return_tensors="pt")
    assert inputs.input_ids.equal(plain.input_ids)
    assert inputs.attention_mask.equal(plain.attention_mask)
