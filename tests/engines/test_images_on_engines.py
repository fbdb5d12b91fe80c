"""Images through the gateway to the engines' own routes, which decode and expand them.

A script stands in for the model, so nothing here shows that V4.1 sees them.
"""

import json

import openai
import pytest
from real_tokenizer import encode
from scripted.engine import ScriptedEngine, vllm_vision_command
from scripted.play import CONTEXT_LENGTH, MODEL, Reply, logprob
from servers import (
    IMAGE_ID,
    IMAGE_ROUTES,
    data_url,
    gateway,
    image_part,
    png,
    send,
    write_v41_tokenizer,
)

SCREEN = data_url(png(1280, 720))
SCREEN_TOKENS = 578  # as in deepseek-recipe
ICON = data_url(png())
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FORECAST = {
    "type": "function",
    "function": {"name": "forecast", "parameters": CITY, "strict": True},
}


@pytest.fixture(scope="module")
def v41_folder(tmp_path_factory, model_folder):
    folder = tmp_path_factory.mktemp("tiny-v41")
    write_v41_tokenizer(folder)
    name = "tokenizer_config.json"
    (folder / name).write_bytes((model_folder / name).read_bytes())
    config = {
        "model_type": "deepseek_v41",
        "architectures": ["ScriptedVisionForCausalLM"],
        "text_config": json.loads((model_folder / "config.json").read_bytes()),
        "vision_config": {"num_hidden_layers": 1},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module", params=["vllm", "sglang"])
def engine(request, v41_folder):
    if request.param == "sglang":  # its tokenizer is V4's, but it is sent only ids
        yield request.getfixturevalue("sglang")
    else:
        with ScriptedEngine("vllm", vllm_vision_command(v41_folder)) as server:
            yield server


@pytest.fixture(scope="module")
def served(engine, v41_folder):
    flags = ["--dialect", "v4.1", "--tokenizer", v41_folder / "tokenizer.json"]
    with gateway("--backend", engine.url, "--keep-alive", 60, *flags) as running:
        running.client.models.list()  # so that no test records its first look at the engine
        yield running


def show(served, *urls, **body):
    messages = [{"role": "user", "content": [*map(image_part, urls or [SCREEN])]}]
    return served.client.chat.completions.create(model=MODEL, messages=messages, extra_body=body)


def image_runs(completion):
    marks = "".join("i" if each == IMAGE_ID else " " for each in completion.prompt_ids)
    return [len(run) for run in marks.split()]


def test_images_are_expanded_in_their_order_and_counted(engine, served):
    engine.say("A screen.</think>京都.")
    show(served, ICON, SCREEN)
    reply = show(served, ICON, SCREEN)
    message, usage = reply.choices[0].message, reply.usage
    assert (message.reasoning_content, message.content) == ("A screen.", "京都.")
    engine.wait_until_idle()
    completion = engine.completions[-1]
    icon, screen = image_runs(completion)
    assert icon < screen == SCREEN_TOKENS
    assert {request.path for request in engine.requests} < set(IMAGE_ROUTES)
    assert usage.prompt_tokens == len(completion.prompt_ids)
    assert usage.completion_tokens == len(completion.sampled)
    assert usage.completion_tokens_details.reasoning_tokens == len(encode("A screen.</think>"))
    assert usage.prompt_tokens_details.cached_tokens > SCREEN_TOKENS


def test_sampling_options_arrive(engine, served):
    engine.say("</think>One END two")
    options = {"temperature": 0.5, "top_k": 7, "repetition_penalty": 1.25, "presence_penalty": 0.5}
    others = {"seed": 3, "min_tokens": 1, "max_tokens": 40, "logit_bias": {"260": -1}}
    reply = show(served, **options, **others, stop="END", cache_salt="ours", priority=0)
    assert reply.choices[0].message.content == "One "
    own = {
        "vllm": {"seed": 3, "min_tokens": 1, "max_tokens": 40, "logit_bias": {260: -1}},
        "sglang": {"sampling_seed": 3, "min_new_tokens": 1, "max_new_tokens": 40},
    }
    assert engine.completions[0].options.items() >= (options | own[engine.name]).items()
    assert engine.requests[0].body["cache_salt"] == "ours"


@pytest.mark.parametrize("budget", [5, None], ids=["budget", "loop"])
def test_reasoning_is_ended_and_the_answer_has_the_images_too(engine, served, budget):
    # Long words and a small image, so that the loop is noticed within the tiny context.
    loop = "Unfortunately the documentation contradicts the implementation. " * 240
    engine.say(Reply(loop, then="loop"), "A screen.")
    reply = show(served, ICON, thinking_token_budget=budget)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        "A screen.",
        "stop",
    )
    assert [len(image_runs(each)) for each in engine.completions] == [1, 1]
    assert reply.usage.prompt_tokens == len(engine.completions[0].prompt_ids)
    engine.wait_until_idle()


def test_a_second_try_is_under_the_grammar_of_calls(engine, served):
    opener = '\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name="forecast">\n'
    city = '<｜DSML｜ parameter name="city" string="true">Oslo</｜DSML｜ parameter>\n'
    closers = "</｜DSML｜ invoke>\n</｜DSML｜ calls>"
    engine.say(f"Hm.</think>{opener}{closers}", Reply(closers, otherwise=city + closers))
    (call,) = show(served, tools=[FORECAST]).choices[0].message.tool_calls
    assert call.function.arguments == '{"city": "Oslo"}'
    assert [image_runs(each) for each in engine.completions] == [[SCREEN_TOKENS]] * 2


def test_a_format_is_enforced(engine, served):
    engine.say("Hm.</think>Oslo.", Reply("Oslo.", otherwise='{"city": "Oslo"}'))
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": CITY}}
    assert show(served, response_format=wanted).choices[0].message.content == '{"city": "Oslo"}'


def test_logprobs(engine, served):
    engine.say(Reply("</think>é龘", pause=0.02))
    listed = show(served, logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert b"".join(bytes(each.bytes) for each in listed) == "é龘".encode()
    assert [each.logprob for each in listed] == [*map(logprob, encode("é龘"))]
    assert {each.top_logprobs[1].token for each in listed} == {" a"}


def test_a_turn_may_fill_the_context_that_the_images_leave(engine, served):
    engine.say(Reply("</think>On and on", then="loop"))
    reply = show(served, *[SCREEN] * 3)
    assert reply.choices[0].finish_reason == "length"
    assert CONTEXT_LENGTH - 8 <= reply.usage.total_tokens <= CONTEXT_LENGTH


def test_a_prompt_that_only_its_expansion_makes_too_long(served):
    with pytest.raises(openai.BadRequestError, match=r"too long: 23\d\d tokens") as raised:
        show(served, *[SCREEN] * 4)
    assert raised.value.code == "context_length_exceeded"


def test_data_that_is_no_image_is_the_engines_refusal(served):
    with pytest.raises(openai.BadRequestError) as raised:
        show(served, data_url(b"no image"))
    assert raised.value.code == "backend_error"


@pytest.mark.parametrize("failure", ["nan", 500])
def test_a_failure_half_way_is_no_answer(engine, served, failure):
    engine.say(Reply("Hm.</think>Half", then=failure))
    with pytest.raises(openai.InternalServerError) as raised:
        show(served)
    assert raised.value.code == "backend_error"


def test_a_client_that_leaves_cancels_the_completion(engine, served):
    engine.say(Reply("</think>On and on", then="loop", pause=0.05))
    body = {"messages": [{"role": "user", "content": [image_part(ICON)]}], "stream": True}
    connection, response = send(served, body)
    response.readline()
    response.close()
    connection.close()
    engine.wait_until_idle()
    assert engine.completions[0].sampled[0] == encode("</think>")[0]
    assert len(engine.completions[0].sampled) < 300
