"""What each engine is sent, going by its model list."""

import json
from contextlib import ExitStack

import openai
import pytest
from servers import QUESTION, Backend, ask, frame, frames, gateway, send, text_frame
from support import TOOLS, tokenizer_path

from dsv4_stream.servers.gateway.backends.catalog import ModelList


@pytest.fixture(scope="module")
def engines():
    """Each engine's stand-in, and a gateway in front of it."""
    lists = {
        "vllm": {"owned_by": "vllm", "max_model_len": 4096, "root": "/w/DeepSeek-V4-Flash-0731"},
        "sglang": {"owned_by": "sglang", "max_model_len": 4096},
        "llama": {"owned_by": "llamacpp", "meta": {"n_ctx": 4096}},
    }
    with ExitStack() as stack:
        started = {}
        for name, model in lists.items():
            backend = stack.enter_context(Backend(**model))
            flags = ["--tokenizer", tokenizer_path()] if name == "vllm" else []
            started[name] = backend, stack.enter_context(gateway("--backend", backend.url, *flags))
        yield started


def sent(backend, served, **body):
    backend.say("</think>Hello.")
    ask(served, **body)
    return backend.requests[-1].body


@pytest.mark.parametrize(
    ("body", "top_p"),
    [({}, 1), ({"tools": TOOLS}, 0.95), ({"tools": TOOLS, "reasoning_effort": "none"}, 1)],
)
def test_sampling_is_deepseeks_unless_the_client_says(engines, body, top_p):
    backend, served = engines["vllm"]
    defaults = {"temperature": 1, "top_p": top_p, "top_k": -1, "min_p": 0}
    assert sent(backend, served, **body).items() >= defaults.items()
    own = {"temperature": 0, "top_p": 0.5, "top_k": 5, "min_p": 0.1}
    assert sent(backend, served, **body, **own).items() >= own.items()


@pytest.mark.parametrize("body", [{}, {"top_k": -1}, {"top_k": 0}])
def test_an_unknown_engine_is_not_told_to_turn_top_k_off(served, backend, body):
    assert not sent(backend, served, **body).keys() & {"top_k", "min_p"}


def test_a_top_p_of_0_is_one_that_engines_take(engines):
    assert 0 < sent(*engines["vllm"], top_p=0)["top_p"] < 1e-5


def test_options_are_spelt_as_the_engine_does(engines):
    assert sent(*engines["sglang"], top_k=0)["top_k"] == -1
    assert sent(*engines["vllm"], repeat_penalty=1.1)["repetition_penalty"] == 1.1
    assert sent(*engines["llama"], repetition_penalty=1.1)["repeat_penalty"] == 1.1


def test_half_a_surrogate_pair_is_mended_outside_the_prompt_too(engines):
    cut = "f\ud83d"
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": cut}}}
    backend, served = engines["vllm"]
    backend.play("Hm.</think>", '"f\ufffd"')
    body = {**QUESTION, "response_format": wanted, "cache_salt": cut}
    assert send(served, body)[1].status == 200
    options = backend.requests[1].body
    assert options["cache_salt"] == "f\ufffd"
    assert str({"enum": ["f\ufffd"]}) in str(options["response_format"])


def test_an_option_that_the_engine_lacks_is_logged_once(engines):
    backend, served = engines["llama"]
    for _ in range(2):
        assert "cache_salt" not in sent(backend, served, cache_salt="pepper")
    assert served.log().count("llama-server has no cache_salt") == 1


def test_the_engine_can_be_named(backend):
    flags = ["--engine", "llama-server", "--model", "own", "--dialect", "v4"]
    with gateway("--backend", backend.url, *flags) as served:
        body = sent(backend, served)
    assert (body["model"], body["prompt"]) == ("own", [0, "<｜User｜>Hi<｜Assistant｜><think>"])


@pytest.mark.parametrize("body", [{}, {"max_tokens": 32_000}])
def test_max_tokens_is_fitted_to_the_context(engines, body):
    ids = sent(*engines["vllm"], **body)
    assert ids["max_tokens"] == 4096 - len(ids["prompt"])
    assert sent(*engines["llama"], **body)["max_tokens"] == 4096 - 4  # its control tokens


def test_a_text_prompt_is_fitted_once_the_engine_has_counted_it(engines):
    backend, served = engines["sglang"]
    said = (
        "Requested token count exceeds the model's maximum context length. This model's maximum "
        "context length is 4000 tokens on this server. You requested a total of 4101 tokens: "
        "5 tokens from the input messages and 4096 tokens for the completion."
    )
    backend.play((400, [json.dumps({"object": "error", "message": said}).encode()]), "</think>Hi")
    assert ask(served, stream=True)["content"] == "Hi"
    assert [request.body["max_tokens"] for request in backend.requests] == [4092, 3995]
    assert len({request.body["rid"] for request in backend.requests}) == 2


def test_ids_that_cannot_fit_are_not_sent(engines):
    backend, served = engines["vllm"]
    backend.say("never")
    with pytest.raises(openai.BadRequestError, match="tokens > 4096 maximum"):
        ask(served, messages=[{"role": "user", "content": "word " * 5000}])
    assert backend.requests == []


@pytest.mark.parametrize(
    ("listed", "asked", "used"),
    [(["a"], "x", "a"), (["a", "b"], "b", "b"), (["a", "b"], "x", "x"), (["a", "b"], "", "a")],
)
def test_the_models_name(listed, asked, used):
    assert ModelList([{"id": name} for name in listed]).model_for(asked) == used


def test_a_backend_without_a_model_list():
    with Backend() as backend:
        backend.models = None
        with gateway("--backend", backend.url, "--dialect", "v4") as served:
            assert sent(backend, served)["model"] == "m"


def counted(text, so_far, finish=None, **more):
    choice = {"text": text, "finish_reason": finish, **more}
    usage = {"prompt_tokens": 5, "completion_tokens": so_far}
    return frame({"choices": [choice], "usage": usage})


def cached(so_far, count):
    usage = {"prompt_tokens": 5, "completion_tokens": so_far}
    return frame({"usage": {**usage, "prompt_tokens_details": {"cached_tokens": count}}})


def test_reasoning_tokens_are_tokens_not_chunks(engines):
    backend, served = engines["vllm"]
    backend.play([counted("Let me see", 3), counted(".</think>It is", 7), counted(".", 9, "stop")])
    usage = served.client.chat.completions.create(**QUESTION, reasoning_effort="low").usage
    assert (usage.completion_tokens, usage.completion_tokens_details.reasoning_tokens) == (9, 5)


def test_cached_tokens_survive_a_stop_string(engines):
    backend, served = engines["sglang"]
    backend.play(
        [counted("To the END", 3, "stop", matched_stop="END"), cached(3, 4)],
        [counted(".", 1), counted("</think>", 2), counted("One END", 4), counted(" more", 5)],
    )
    reply = served.client.chat.completions.create(**QUESTION, stop="END", max_tokens=50)
    message, usage = reply.choices[0].message, reply.usage
    assert (message.reasoning_content, message.content) == ("To the END.", "One ")
    assert (usage.prompt_tokens_details.cached_tokens, usage.completion_tokens) == (4, 7)
    first, second = (request.body for request in backend.requests)
    assert (first["stop"], first["no_stop_trim"], second.get("stop")) == (["END"], True, None)
    assert (second["prompt"], second["max_tokens"]) == (first["prompt"] + "To the END", 47)


def test_an_engine_is_offered_no_more_stop_strings_than_it_takes(engines):
    backend, served = engines["vllm"]
    backend.say("</think>One 5 two")
    assert ask(served, stop=list("12345"))["content"] == "One "
    assert backend.requests[0].body["stop"] == list("1234")


def test_sglangs_logprobs_of_parts_of_characters(engines):
    def scored(text, token, *rivals):
        tops = [{token: -1.0, **dict.fromkeys(rivals, -2.0)}]
        logprobs = {"tokens": [token], "token_logprobs": [-1.0], "top_logprobs": tops}
        return text_frame(text, logprobs=logprobs)

    backend, served = engines["sglang"]
    first, last = "龘".encode()[:1].decode("latin-1"), "龘".encode()[1:].decode("latin-1")
    backend.play([scored("é", "é", last, "à"), scored("", first), scored("龘", last), *frames("")])
    body = {"logprobs": True, "top_logprobs": 3, "reasoning_effort": "none"}
    listed = served.client.chat.completions.create(**QUESTION, **body).choices[0].logprobs.content
    assert b"".join(bytes(each.bytes) for each in listed).decode() == "é龘"
    rivals = [bytes(each.bytes) for each in listed[0].top_logprobs]
    assert rivals == ["é".encode(), "龘".encode()[1:], "à".encode()]


DETECTION = {"max_pattern_size": 8, "min_count": 3}


@pytest.mark.parametrize(
    ("name", "options"),
    [("vllm", {"priority": -2, "repetition_detection": DETECTION}), ("sglang", {"priority": 3})],
)
def test_an_engines_own_options_are_passed_on(engines, name, options):
    assert sent(*engines[name], **options).items() >= options.items()


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("sglang", "repetition_detection", DETECTION),
        ("llama", "repetition_detection", DETECTION),
        ("llama", "priority", 1),
    ],
)
def test_an_engine_that_lacks_one_is_a_refusal(engines, name, option, value):
    with pytest.raises(openai.BadRequestError, match="does not take it") as raised:
        sent(*engines[name], **{option: value})
    assert raised.value.param == option
    assert sent(*engines[name], priority=0)  # which is the default
