"""Each kind of steering, before vLLM, SGLang and llama-server."""

import json
from types import SimpleNamespace

import pytest
import requests
from real_tokenizer import decode, encode
from scripted.engine import Server
from scripted.llama import literal, llama_command
from scripted.play import Reply, logprob
from servers import QUESTION, Backend, ask, gateway
from support import TOOLS, block, dsml, invoke, parameter, tokenizer_path

OPEN_BLOCK = dsml("\n\n<§tool_calls>\n")
OPEN_FORECAST = dsml('<§invoke name="forecast">\n')
CLOSERS = dsml("</§invoke>\n</§tool_calls>")
GOOD = parameter("city", "京都") + parameter("days", 3, "false")
MISTYPED = parameter("city", "京都") + parameter("days", "three")
FORECAST = [{"name": "forecast", "arguments": '{"city": "京都", "days": 3}'}]
NAMED = {"type": "function", "function": {"name": "forecast"}}
STRICT = [TOOLS[0], {**TOOLS[1], "function": {**TOOLS[1]["function"], "strict": True}}]
SCHEMA = {
    "type": "object",
    "properties": {"rain": {"type": "boolean"}},
    "required": ["rain"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "weather", "schema": SCHEMA}}


class ScriptedLlama(Backend):
    """Passes requests on to a llama-server, each with a grammar that forces its script.

    A request that brings its own grammar keeps it, and the random model fills that in.
    """

    name = "llama"

    def __init__(self, server):
        super().__init__()
        self._server = server
        self.models = requests.get(f"{server.url}/models").json()["data"]
        tokenize = server.url.removesuffix("v1") + "tokenize"
        self.routes["/tokenize"] = lambda body: requests.post(tokenize, json=body).json()

    def say(self, *replies):
        self.completions = []
        self.follow(lambda body: self._pass_on(body, replies[len(self.completions)]))

    def _pass_on(self, body, reply):
        self.completions.append(SimpleNamespace(prompt=decode(body["prompt"])))
        if "json_schema" not in body:
            body["grammar"] = literal(getattr(reply, "says", reply))
        with requests.post(f"{self._server.url}/completions", json=body, stream=True) as response:
            yield from response.iter_content(None)


@pytest.fixture(scope="module")
def llama(llama_model):
    with Server("llama", llama_command(llama_model)) as server, ScriptedLlama(server) as scripted:
        yield scripted


@pytest.fixture(scope="module", params=["vllm", "sglang", "llama"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def served(model):
    with gateway("--backend", model.url, "--tokenizer", tokenizer_path()) as running:
        yield running


def needs_xgrammar(model):
    if model.name == "llama":
        pytest.skip("llama-server has no grammar for calls")


def test_a_thinking_budget(model, served):
    thought = "One two three four five six seven eight nine ten eleven twelve"
    model.say(thought, "Done.")
    reply = served.client.chat.completions.create(
        **QUESTION, extra_body={"thinking_token_budget": 4}
    )
    message = reply.choices[0].message
    assert thought.startswith(message.reasoning_content)
    assert (reply.usage.completion_tokens_details.reasoning_tokens, message.content) == (4, "Done.")
    assert model.completions[1].prompt.endswith(f"<think>{message.reasoning_content}</think>")


@pytest.mark.parametrize(("choice", "opened"), [("required", ""), (NAMED, OPEN_FORECAST)])
def test_a_forced_call_after_reasoning(model, served, choice, opened):
    model.say("Hm.</think>I would rather not.", (OPEN_FORECAST + GOOD + CLOSERS)[len(opened) :])
    reply = ask(served, True, tools=TOOLS, tool_choice=choice)
    assert (reply["reasoning_content"], reply["content"]) == ("Hm.", "")
    assert reply["tool_calls"] == FORECAST
    first, second = model.completions
    assert second.prompt == first.prompt + "Hm.</think>" + OPEN_BLOCK + opened


@pytest.mark.parametrize("tools", [[], TOOLS], ids=["alone", "with tools"])
def test_a_response_format(model, served, tools):
    if tools:
        needs_xgrammar(model)
    model.say("Hm.</think>Sure!", Reply("Sure!", otherwise='{"rain": true}'))
    reply = ask(served, response_format=FORMAT, tools=tools)
    assert reply["reasoning_content"] == "Hm."
    assert json.loads(reply["content"]) in ({"rain": True}, {"rain": False})


def test_a_response_format_leaves_room_for_calls(model, served):
    needs_xgrammar(model)
    model.say("Hm.</think>", block(invoke("forecast", GOOD)))
    assert ask(served, response_format=FORMAT, tools=TOOLS)["tool_calls"] == FORECAST


@pytest.mark.parametrize("thinks", [True, False])
@pytest.mark.parametrize(
    ("choice", "lead"),
    [("auto", "Asking." + OPEN_BLOCK + OPEN_FORECAST), ("required", OPEN_FORECAST), (NAMED, "")],
    ids=["auto", "required", "named"],
)
def test_strict_tools_are_enforced_at_the_second_try(model, served, choice, lead, thinks):
    needs_xgrammar(model)
    first = ["Hm.</think>"] * thinks + [lead + MISTYPED + CLOSERS]
    again = Reply(MISTYPED + CLOSERS, otherwise=GOOD + CLOSERS)
    model.say(*(["".join(first)] if choice == "auto" else first), again)
    effort = "high" if thinks else "none"
    reply = ask(served, tools=STRICT, tool_choice=choice, reasoning_effort=effort)
    assert reply["tool_calls"] == FORECAST


def test_a_schema_that_the_engine_would_refuse_is_only_checked(model, served):
    rain = {"type": "boolean", "not": {"const": "no"}}
    more = {
        "mm": {"type": "integer", "multipleOf": 5},
        "at": {"type": "string", "pattern": "^(?!x).$", "format": "hostname"},
    }
    schema = {**SCHEMA, "properties": {"rain": rain, **(more if model.name != "llama" else {})}}
    model.say("Hm.</think>", '{"rain": true}')
    reply = ask(served, response_format={**FORMAT, "json_schema": {"name": "a", "schema": schema}})
    assert list(json.loads(reply["content"])) == ["rain"]


def test_a_dropped_call_is_sampled_again(model, served):
    broken = parameter("city", "Rome") + parameter("city", "Oslo")
    model.say("Hm.</think>" + block(invoke("forecast", broken)), GOOD + CLOSERS)
    assert ask(served, True, tools=TOOLS)["tool_calls"] == FORECAST
    first, second = model.completions
    assert second.prompt == first.prompt + "Hm.</think>" + OPEN_BLOCK + OPEN_FORECAST


def test_a_retry_stays_under_the_grammar(model, served):
    needs_xgrammar(model)
    broken = invoke("shell", parameter("command", "a"), parameter("command", "b"))
    rest = parameter("command", "ls") + dsml("</§invoke>\n") + OPEN_FORECAST
    again = Reply(rest + MISTYPED + CLOSERS, otherwise=rest + GOOD + CLOSERS)
    model.say("Hm.</think>" + block(broken), again)
    assert ask(served, tools=STRICT)["tool_calls"][1:] == FORECAST


def test_usage_counts_every_completion(engine):
    engine.say("Hm.</think>No.", GOOD + CLOSERS)
    with gateway("--backend", engine.url, "--max-tokens", 500) as served:
        reply = served.client.chat.completions.create(**QUESTION, tools=TOOLS, tool_choice=NAMED)
    engine.wait_until_idle()
    assert reply.usage.prompt_tokens == len(engine.completions[0].prompt_ids)
    assert reply.usage.completion_tokens == len(encode("Hm.</think>" + GOOD + CLOSERS)) + 1


def test_logprobs_and_choices(model, served):
    model.say(*["Let me see.</think>One two" + block(invoke("finish"))] * 2)
    reply = served.client.chat.completions.create(
        **QUESTION, tools=TOOLS, n=2, logprobs=True, top_logprobs=2
    )
    assert len(reply.choices) == 2
    for choice in reply.to_dict()["choices"]:
        found = choice["logprobs"]
        assert "".join(each["token"] for each in found["reasoning_content"]).startswith(
            "Let me see"
        )
        assert "".join(each["token"] for each in found["content"]).strip() == "One two"
        assert {len(each["top_logprobs"]) for each in found["content"]} == {2}
        if model.name != "llama":
            values = [each["logprob"] for each in found["content"]]
            assert values == [logprob(token_id) for token_id in encode("One two")]
