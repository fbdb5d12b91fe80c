"""Other tests trust the scripted engines, so they are held to their script here."""

import pytest
from real_tokenizer import encode
from replies import choices, chunks
from scripted.play import CONTEXT_LENGTH, EOS_ID, MODEL, Reply, logprob

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
JSON_FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}


def ask(engine, prompt="Hi", **options):
    body = {"model": MODEL, "prompt": prompt, "max_tokens": 50, "stream": True, **options}
    return engine.post("completions", body)


def said(response):
    found = choices(response)
    return "".join(choice["text"] for choice in found), found[-1]["finish_reason"]


def test_replies_come_in_turn_and_are_recorded(engine):
    engine.say("One 🦀</think>", Reply("Two two", then="loop"))
    assert said(ask(engine, temperature=0.5)) == ("One 🦀</think>", "stop")
    assert said(ask(engine, encode("Go on"), max_tokens=3)) == ("Two two two", "length")
    engine.wait_until_idle()
    first, second = engine.completions
    assert (first.prompt, first.options["temperature"], second.prompt) == ("Hi", 0.5, "Go on")
    assert first.sampled == [*encode("One 🦀</think>"), EOS_ID]
    assert [request.body["max_tokens"] for request in engine.requests] == [50, 3]


def test_a_script_is_a_function_of_the_prompt(engine):
    engine.follow(str.upper)
    assert said(ask(engine, "echo this")) == ("ECHO THIS", "stop")


@pytest.mark.parametrize("stop", [{"stop": ["</think>"]}, {"stop_token_ids": encode("</think>")}])
def test_stops(engine, stop):
    engine.say("Hm.</think>Hello.")
    assert said(ask(engine, **stop)) == ("Hm.", "stop")


def test_logprobs(engine):
    engine.say("One two")
    found = [choice["logprobs"] for choice in choices(ask(engine, logprobs=2))]
    values = [value for each in found for value in each["token_logprobs"]]
    assert values == [logprob(token_id) for token_id in [*encode("One two"), EOS_ID]]
    assert found[0]["top_logprobs"][0] == {"One": values[0], " a": -2}


def test_a_repeated_prompt_is_cached(engine):
    engine.say("Yes")
    options = {"prompt": "word " * 100, "stream_options": {"include_usage": True}}
    ask(engine, **options)
    usage = chunks(ask(engine, **options))[-1]["usage"]
    assert 64 <= usage["prompt_tokens_details"]["cached_tokens"] < usage["prompt_tokens"]


def test_the_engines_grammar_rules_the_script(engine):
    prompt = "<｜Assistant｜></think>"
    engine.say(Reply("Sure!", otherwise='{"a": 1}'))
    assert said(ask(engine, prompt)) == ("Sure!", "stop")
    assert said(ask(engine, prompt, response_format=JSON_FORMAT)) == ('{"a": 1}', "stop")
    engine.say('{"a": "one"}')
    assert "error" in chunks(ask(engine, prompt, response_format=JSON_FORMAT))[-1]


@pytest.mark.parametrize("status", [400, 500, 503])
@pytest.mark.parametrize("text", ["", "One two"])
def test_an_error_inside_the_stream(engine, status, text):
    engine.say(Reply(text, then=status))
    assert chunks(ask(engine))[-1]["error"]["code"] == status


def test_sglangs_numerical_failure(sglang):
    sglang.say(Reply("One two", then="nan"))
    last = choices(ask(sglang))[-1]
    assert (last["finish_reason"], last["matched_stop"]) == ("stop", "NaN happened")


@pytest.mark.parametrize("options", [{"max_tokens": CONTEXT_LENGTH + 1}, {"top_p": 7}])
def test_a_bad_request_is_refused(engine, options):
    engine.say("Never said.")
    assert ask(engine, **options).status_code == 400
    assert not engine.completions
