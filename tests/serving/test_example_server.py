"""`examples/server.py`, through the real SDKs."""

import json
import runpy
import socket
import threading
from types import SimpleNamespace

import anthropic
import openai
import pytest
import uvicorn
from real_tokenizer import decode, encode
from servers import QUESTION, both_ways, wait_until
from support import EOS, ROOT, TOOLS, block, dsml, invoke, messages_tools, parameter

BROKEN = "Hm.</think>" + block(
    invoke("shell", parameter("command", "a"), parameter("command", "b"))
)
REST = parameter("command", "ls") + dsml("</§invoke>\n</§tool_calls>")


@pytest.fixture(scope="module")
def example(prompt_tokenizer):
    def engine(ids, max_tokens, **sampling):
        state.prompts.append(ids)
        yield from ([each] for each in encode(state.script.pop(0) + EOS)[:max_tokens])

    create_app = runpy.run_path(str(ROOT / "examples" / "server.py"))["create_app"]
    server = uvicorn.Server(uvicorn.Config(create_app(engine, prompt_tokenizer), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, options = f"http://127.0.0.1:{listener.getsockname()[1]}", {"max_retries": 0}
        state = SimpleNamespace(
            openai=openai.OpenAI(base_url=f"{url}/v1", api_key="none", **options),
            anthropic=anthropic.Anthropic(base_url=url, api_key="none", **options),
        )
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        wait_until(lambda: server.started)
        yield state
        server.should_exit = True
        thread.join()


def play(example, *completions):
    example.script, example.prompts = list(completions), []


def answer(api, stream, last, **body):
    if not stream:
        return api.create(**body)
    with api.stream(**body) as events:
        return getattr(events, last)()


@both_ways
def test_chat_with_a_second_try(example, stream):
    play(example, BROKEN, REST)
    api = example.openai.chat.completions
    reply = answer(api, stream, "get_final_completion", **QUESTION, tools=TOOLS)
    (call,) = reply.choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"command": "ls"}
    assert reply.usage.prompt_tokens == len(example.prompts[0])
    assert reply.usage.completion_tokens == len(encode(BROKEN + EOS + REST + EOS))


@both_ways
def test_messages_with_a_budget_and_a_forced_call(example, stream):
    play(example, " on" * 2000, REST)
    body = {
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "tools": messages_tools(TOOLS),
        "tool_choice": {"type": "tool", "name": "shell"},
    }
    api = example.anthropic.messages
    reply = answer(api, stream, "get_final_message", **QUESTION, max_tokens=3000, **body)
    thought, use = reply.content
    assert (thought.thinking, use.input) == (" on" * 1024, {"command": "ls"})
    assert decode(example.prompts[1]).endswith('invoke name="shell">\n')


@both_ways
def test_responses_whose_reasoning_was_left_open(example, stream):
    play(example, "Hm.", "Yes.")
    reply = answer(example.openai.responses, stream, "get_final_response", model="m", input="Hi")
    assert (reply.output_text, reply.usage.input_tokens) == ("Yes.", len(example.prompts[0]))


@both_ways
def test_errors(example, stream):
    with pytest.raises(anthropic.BadRequestError, match="messages"):
        example.anthropic.messages.create(model="m", max_tokens=5, messages=[], stream=stream)
    play(example, "</think>Sure!", "Sure!")
    body = {**QUESTION, "response_format": {"type": "json_object"}}
    with pytest.raises(openai.APIError, match="response_format"):
        answer(example.openai.chat.completions, stream, "get_final_completion", **body)
