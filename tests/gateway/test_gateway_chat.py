"""Chat Completions through the gateway, with the real `openai` SDK over loopback."""

import itertools
import json
import subprocess
import sys

import pytest
from servers import QUESTION, USAGE, ask, both_ways, endless, frames, gateway, text_frame
from support import EOS, TOOLS, block, case_id, dsml, invoke, parameter, tokenizer_path, vectors

LIST_FILES = block(
    invoke("shell", parameter("command", "ls"), parameter("timeout", "2.50", "false"))
)


def test_a_whole_reply(served, backend):
    backend.say("Hm.</think>Hello." + EOS)
    reply = served.client.chat.completions.create(**QUESTION, temperature=0.5, seed=3, stop="END")
    assert (reply.object, reply.model) == ("chat.completion", "m")
    assert reply.choices[0].message.reasoning_content == "Hm."
    assert reply.choices[0].message.content == "Hello."
    assert reply.usage.to_dict().items() >= USAGE.items()
    (sent,) = backend.requests
    assert sent.path == "/v1/completions"
    assert sent.body["prompt"] == "<｜begin▁of▁sentence｜><｜User｜>Hi<｜Assistant｜><think>"
    assert (sent.body["temperature"], sent.body["seed"], sent.body["max_tokens"]) == (
        0.5,
        3,
        65_536,
    )
    assert "stop" not in sent.body


@pytest.mark.parametrize("which", ["served", "live"])
def test_a_tool_loop_extends_the_sampled_text(request, backend, which):
    served = request.getfixturevalue(which)
    turns = [
        "Look.</think>Listing." + LIST_FILES,
        "Again.</think>" + LIST_FILES,
        "Ok.</think>Two files.",
    ]
    replies = iter(turns)
    backend.follow(lambda _: frames(next(replies)))
    messages = list(QUESTION["messages"])
    for _ in turns:
        with served.client.chat.completions.stream(
            model="m", messages=messages, tools=TOOLS
        ) as stream:
            message = stream.get_final_completion().choices[0].message
        messages.append(message.model_dump())
        for call in message.tool_calls or []:
            assert call.function.arguments == '{"command": "ls", "timeout": 2.50}'
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "a b"})
    assert message.content == "Two files."
    prompts = [request.body["prompt"] for request in backend.requests]
    for earlier, sampled, later in zip(prompts[:2], turns[:2], prompts[1:], strict=True):
        assert later.startswith(earlier + sampled + EOS)


@pytest.mark.parametrize("case", vectors("faults"), ids=case_id)
def test_streamed_and_whole_agree_on_each_fault(served, backend, case):
    backend.say(case["text"], case["finish"], size=5)
    thinking = {"type": "enabled" if case["thinking_mode"] == "thinking" else "disabled"}
    whole = ask(served, tools=case["tools"], thinking=thinking)
    assert ask(served, True, tools=case["tools"], thinking=thinking) == whole
    for call in whole["tool_calls"]:
        call["arguments"] = json.loads(call["arguments"])
    assert whole == case["expect"]


def test_faults_are_logged_by_kind_without_text(served, new_log, backend):
    backend.say("</think>" + LIST_FILES + "\nA private remark.")
    ask(served, tools=TOOLS)
    assert "text-after-block=1" in new_log()
    assert "private" not in new_log()


@both_ways
def test_a_stop_string_ends_the_reply_and_the_backend(served, backend, stream):
    backend.follow(
        lambda body: itertools.chain([text_frame("END?</think>One E")], endless("ND")(body))
    )
    reply = ask(served, stream, stop=["END"])
    assert (reply["reasoning_content"], reply["content"]) == ("END?", "One ")
    assert reply["finish_reason"] == "stop"
    assert backend.hung_up.wait(20)


def conversation_with(text):
    call = {"id": "a", "function": {"name": "shell", "arguments": json.dumps({"command": text})}}
    return [
        {"role": "user", "content": text},
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": text},
    ]


@pytest.mark.parametrize("as_ids", [False, True], ids=["defused", "ids"])
def test_typed_markers_never_become_control_tokens(request, backend, as_ids):
    served = request.getfixturevalue("tokenizing" if as_ids else "served")
    added = {
        t["content"]: t["id"] for t in json.loads(tokenizer_path().read_bytes())["added_tokens"]
    }
    backend.say("</think>No.")
    for text in ("plain", "".join(added) + " ｜DSML｜DSML｜ <<think>"):
        ask(served, messages=conversation_with(text))
    plain, typed = (request.body["prompt"] for request in backend.requests)
    for spelling, token_id in added.items():
        token = token_id if as_ids else spelling
        assert typed.count(token) == plain.count(token)
    if as_ids:
        vocabulary = request.getfixturevalue("vocabulary")
        assert (plain[:2], vocabulary.decode(plain[2:3])) == ([0, 128803], "plain")


def test_replay(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text(json.dumps({"text": "A.</think>" + LIST_FILES}) + '\n\n"B.</think>Done here."\n')
    with gateway("--replay", log, "--reasoning-key", "reasoning") as served:
        create = served.client.chat.completions.create
        assert create(**QUESTION).choices[0].message.tool_calls[0].function.name == "shell"
        assert create(**QUESTION).choices[0].message.reasoning == "B."
        assert create(**QUESTION, max_tokens=1).choices[0].finish_reason == "length"


def probe_reply(prompt):
    """What a model that behaves well would write in each of the probe's scenarios."""
    question = prompt.rpartition("<｜User｜>")[2]
    if question.endswith('get_weather">\n'):
        return parameter("city", "Lisbon") + dsml("</§invoke>\n</§tool_calls>")

    def weather(city):
        return invoke("get_weather", parameter("city", city))

    event = invoke(
        "create_event",
        parameter("title", "Design review"),
        parameter("start", "2026-10-01T15:00:00Z"),
        parameter("attendees", '[{"name": "Ana", "email": "ana@example.com"}]', "false"),
        parameter("location", '{"city": "Berlin", "room": "4.12"}', "false"),
    )
    note = invoke("save_note", parameter("title", "Grüße"), parameter("body", "東京 🚀"))
    replies = {
        "<tool_result>": "It is 18 degrees and clear.",
        "Tokyo": block(weather("Paris"), weather("Tokyo")),
        "Paris": block(weather("Paris")),
        "17 + 25": "42",
        "Design review": block(event),
        "Zürich": block(note),
        "What time": block(invoke("get_server_time")),
        "9.11": block(invoke("record_answer", parameter("answer", "9.9"))),
    }
    # The question that forces a call has no cue: the gateway opens that call after the reasoning.
    return "Let me see.</think>" + next((replies[cue] for cue in replies if cue in question), "")


@pytest.mark.parametrize("which", ["eager", "live"])
def test_the_canitoolcall_probe_passes(request, backend, which):
    served = request.getfixturevalue(which)
    backend.follow(lambda body: frames(probe_reply(body["prompt"])))
    command = [sys.executable, "-m", "canitoolcall", "probe", "--base-url", served.url]
    done = subprocess.run([*command, "--model", "m", "--json", "-"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "27 pass, 0 fail, 0 error, 0 skip" in done.stderr
