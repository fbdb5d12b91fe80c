"""Images through the gateway, to mocks of the engines. `tests/engines` has the real handlers."""

import json
from contextlib import contextmanager

import openai
import pytest
from real_tokenizer import encode
from servers import (
    IMAGE_ID,
    IMAGE_TOKENS,
    Backend,
    ask,
    data_url,
    frame,
    frames,
    gateway,
    id_frames,
    image_part,
    metrics,
    png,
    send,
    wait_until,
    write_v41_tokenizer,
)
from support import tokenizer_path

URL = data_url(png())
ON_THE_WEB = "https://images.example/cat.png"
REPLY = [*encode("Hm.</think>A cat."), 1]
CONTEXT = 100_000


def attached(*urls):
    return [{"role": "user", "content": [*map(image_part, urls)]}]


def screenshot(*urls):
    call = {"id": "a", "function": {"name": "look", "arguments": "{}"}}
    return [
        {"role": "user", "content": "Look."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": [*map(image_part, urls)]},
    ]


def answer(body):
    return id_frames(REPLY) if "token_ids" in body else frames("Hm.</think>No picture.")


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return write_v41_tokenizer(tmp_path_factory.mktemp("v41"))


@contextmanager
def serving(owner, *flags, image_status=None, **routes):
    with Backend(owned_by=owner, root="DeepSeek-V4.1", max_model_len=CONTEXT) as backend:
        backend.image_status = image_status
        backend.routes = {f"/{path}": lambda _, said=said: said for path, said in routes.items()}
        backend.follow(answer)
        with gateway("--backend", backend.url, "--keep-alive", 60, *flags) as served:
            served.backend = backend
            yield served


@pytest.fixture(scope="module")
def shared_vllm(tokenizer):
    with serving("vllm", "--tokenizer", tokenizer) as served:
        yield served


@pytest.fixture
def vllm(shared_vllm):
    shared_vllm.backend.reset()
    shared_vllm.backend.follow(answer)
    return shared_vllm


@pytest.fixture(scope="module")
def sglang(tokenizer):
    with serving("sglang", "--tokenizer", tokenizer, "--allow-image-urls") as served:
        yield served


def check_cannot_serve(served, url, cause):
    """An attached image is refused. One in the history is a note, a warning and a count."""
    with pytest.raises(openai.BadRequestError, match=cause) as raised:
        ask(served, messages=attached(url))
    assert raised.value.param == "messages[0].content[0].type"
    before, start = metrics(served)["unseen_images_total"], len(served.log())
    assert ask(served, messages=screenshot(url, url))["content"] == "No picture."
    assert served.backend.requests[-1].path == "/v1/completions"
    assert metrics(served)["unseen_images_total"] == before + 2
    (line,) = [each for each in served.log()[start:].splitlines() if "2 of the history" in each]
    assert cause in line
    assert url not in served.log()


def test_only_a_prompt_with_images_takes_the_other_route(vllm):
    typed = {"role": "user", "content": "<｜deepseek_image｜>"}
    reply = vllm.client.chat.completions.create(model="m", messages=[*screenshot(URL), typed])
    assert reply.choices[0].message.content == "A cat."
    assert ask(vllm, messages=[typed])["content"] == "No picture."
    seeing, blind = vllm.backend.requests
    assert (seeing.path, blind.path) == ("/inference/v1/generate", "/v1/completions")
    assert seeing.body["content_parts"] == [{"type": "image_url", "url": URL}]
    assert (seeing.body["token_ids"].count(IMAGE_ID), IMAGE_ID in blind.body["prompt"]) == (
        1,
        False,
    )
    assert reply.usage.prompt_tokens == len(seeing.body["token_ids"]) - 1 + IMAGE_TOKENS


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (ON_THE_WEB, "--allow-image-urls"),
        ("file:///cat.png", "in base64"),
        ("data:image/svg+xml,%3Csvg%2F%3E", "in base64"),
    ],
)
def test_only_data_is_passed_on(vllm, url, cause):
    check_cannot_serve(vllm, url, cause)


def test_an_image_that_is_left_out_does_not_take_the_others_with_it(vllm):
    ask(vllm, messages=screenshot(ON_THE_WEB, URL))
    assert [each["url"] for each in vllm.backend.requests[0].body["content_parts"]] == [URL]


def generate_frames(sizes, is_cumulative, ending):
    start = 0
    for end in sizes:
        facts = {"completion_tokens": end, "finish_reason": ending if end == sizes[-1] else None}
        yield frame({"output_ids": REPLY[0 if is_cumulative else start : end], "meta_info": facts})
        start = end


@pytest.mark.parametrize("is_cumulative", [True, False])
def test_sglang_may_repeat_its_tokens_or_not(sglang, is_cumulative):
    sizes, ending = [1, 2, 2, 4, len(REPLY)], {"type": "stop", "matched": 1}
    sglang.backend.follow(lambda _: generate_frames(sizes, is_cumulative, ending))
    reply = sglang.client.chat.completions.create(model="m", messages=attached(ON_THE_WEB, URL))
    assert (reply.choices[0].message.content, reply.usage.completion_tokens) == (
        "A cat.",
        sizes[-1],
    )
    assert sglang.backend.requests[0].body["image_data"] == [ON_THE_WEB, URL]


def test_the_flag_allows_no_file_of_the_backend(sglang):
    sglang.backend.follow(answer)
    check_cannot_serve(sglang, "pictures/cat.png", "in base64")


@pytest.mark.parametrize(
    ("owner", "flags", "routes", "cause"),
    [
        ("llamacpp", [], {}, "use vLLM or SGLang"),
        ("vllm", [], {}, "--tokenizer"),
        ("vllm", ["--dialect", "v4", "--tokenizer", tokenizer_path()], {}, "use a v4.1 model"),
        ("sglang", None, {"model_info": {"has_image_understanding": False}}, "vision weights"),
    ],
    ids=["llama-server", "no tokenizer", "another dialect", "no vision"],
)
def test_a_backend_that_cannot_see(tokenizer, owner, flags, routes, cause):
    flags = ["--tokenizer", tokenizer] if flags is None else flags
    with serving(owner, *flags, **routes) as served:
        check_cannot_serve(served, URL, cause)


def test_a_passing_failure_does_not_turn_images_off(tokenizer):
    with serving("vllm", "--tokenizer", tokenizer, image_status=500) as served:
        served.client.models.list()
        served.backend.image_status = None
        assert ask(served, messages=attached(URL))["content"] == "A cat."


def test_vllm_is_followed_through_restarts_with_and_without_its_flag(tokenizer):
    with serving("vllm", "--tokenizer", tokenizer, image_status=403) as served:
        check_cannot_serve(served, URL, "--enable-scale-out")
        served.backend.image_status = None
        served.client.models.list()  # as happens by itself every 30 seconds
        assert ask(served, messages=attached(URL))["content"] == "A cat."
        served.backend.image_status = 403
        with pytest.raises(openai.InternalServerError, match="--enable-scale-out"):
            ask(served, messages=screenshot(URL))
        assert ask(served, messages=screenshot(URL))["content"] == "No picture."


@pytest.mark.parametrize(
    ("more", "cause"), [(1 - IMAGE_TOKENS, "ignores images"), (9000, "a chat template")]
)
def test_a_count_that_no_expansion_explains(vllm, more, cause):
    vllm.backend.count = lambda prompt: len(prompt) + more
    with pytest.raises(openai.InternalServerError, match=cause):
        ask(vllm, messages=attached(URL))


def test_a_count_of_tokens_says_if_it_is_an_estimate(vllm):
    def count(*content):
        body = {"input": [{"role": "user", "content": list(content)}]}
        response = send(vllm, body, "/v1/responses/input_tokens")[1]
        return json.load(response)["input_tokens"], response.headers["X-Token-Count"]

    bare, kind = count()
    assert kind == "exact"
    assert count({"type": "input_image", "image_url": URL}) == (bare + 1024, "estimate")


def test_thirty_screenshots_of_a_megabyte_are_only_passed_on(vllm):
    urls = [data_url(png(600, 583, seed)) for seed in range(30)]
    assert send(vllm, {"messages": screenshot(*urls)})[1].status == 200
    (request,) = vllm.backend.requests
    is_intact = [each["url"] for each in request.body["content_parts"]] == urls
    assert is_intact
    assert len(request.body["token_ids"]) < 200
    assert "base64" not in vllm.log().replace("in base64", "")


def test_a_client_that_leaves_cancels_the_completion(vllm):
    def endless(_):
        while True:
            yield id_frames(REPLY)[0]

    vllm.backend.follow(endless)
    connection, response = send(vllm, {"messages": attached(URL), "stream": True})
    response.readline()
    response.close()
    connection.close()
    wait_until(vllm.backend.hung_up.is_set)
