"""Chat Completions through the gateway, with the real `openai` SDK over loopback."""

import itertools
import json
import subprocess
import sys

import openai
import pytest
from servers import QUESTION, ask, both_ways, endless, frames, gateway, text_frame
from support import (
    EOS,
    TOOLS,
    block,
    dsml,
    invoke,
    outcome,
    parameter,
    read_lines,
    run,
    tokenizer_path,
    vectors,
)

FAULTS = [c for c in vectors("faults") if c["tools"] is not None and c["dialect"] == "v4"]
LIST_FILES = block(
    invoke("shell", parameter("command", "ls"), parameter("timeout", "2.50", "false"))
)


def test_a_whole_reply(served, backend):
    backend.say("Hm.</think>Hello." + EOS)
    reply = served.client.chat.completions.create(**QUESTION, temperature=0.5, seed=3, stop="END")
    assert (reply.object, reply.model) == ("chat.completion", "m")
    assert reply.choices[0].message.reasoning_content == "Hm."
    assert reply.choices[0].message.content == "Hello."
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (5, 7)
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


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """It gives each fault vector twice, in their order. A replay is never steered."""
    log = tmp_path_factory.mktemp("replay") / "log.jsonl"
    log.write_text("".join(2 * (json.dumps(case) + "\n") for case in FAULTS))
    with gateway("--replay", log) as running:
        yield running


def test_streamed_and_whole_agree_on_each_fault(replayed):
    for case in FAULTS:
        thinking = {"type": "enabled" if case["thinking_mode"] == "thinking" else "disabled"}
        plain = run(case["text"], case["thinking_mode"], case["finish"], tools=case["tools"])
        if plain[-1].lost_call and not outcome(plain)["tool_calls"]:
            for stream in (False, True):
                with pytest.raises(openai.APIError) as raised:
                    ask(replayed, stream, tools=case["tools"], thinking=thinking)
                assert raised.value.code == "lost_call", case["id"]
            continue
        whole = ask(replayed, tools=case["tools"], thinking=thinking)
        assert ask(replayed, True, tools=case["tools"], thinking=thinking) == whole, case["id"]
        for call in whole["tool_calls"]:
            call["arguments"] = json.loads(call["arguments"])
        assert whole == outcome(plain), case["id"]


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


@pytest.mark.parametrize("which", ["served", "live"])
@pytest.mark.parametrize("size", [1, 1000])
def test_a_text_that_the_model_copies_arrives_byte_for_byte(request, backend, which, size):
    file = f"a </think> <\u2060think> <\u2060 \u2060{EOS}<|end|>{LIST_FILES}\nb"

    def copy(body):
        read = body["prompt"].partition("<tool_result>")[2].partition("</tool_result>")[0]
        write = invoke("write_file", parameter("path", "f"), parameter("content", read))
        return frames(f"{read}</think>{read}{block(write)}", size=size)

    backend.follow(copy)
    served = request.getfixturevalue(which)
    reply = ask(served, True, messages=conversation_with(file), tools=TOOLS)
    (call,) = reply["tool_calls"]
    copies = reply["reasoning_content"], reply["content"], json.loads(call["arguments"])["content"]
    assert copies == (file, file, file)


def test_the_sdks_stream_helper_gets_a_custom_call_as_a_function(served, backend):
    backend.say("</think>" + block(invoke("patch", parameter("input", "+a"))))
    body = {**QUESTION, "tools": [{"type": "custom", "custom": {"name": "patch"}}]}
    completions = served.client.chat.completions
    with completions.stream(**body) as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert (call.function.name, call.function.arguments) == ("patch", '{"input": "+a"}')
    assert completions.create(**body).choices[0].message.tool_calls[0].custom.input == "+a"


def test_faults_can_be_recorded_and_read_again(backend, tmp_path):
    log, faulty = tmp_path / "faults.jsonl", "Hm.</think>" + LIST_FILES + "\nA remark."
    log.touch(0o644)
    backend.play("Hm.</think>Clean.", faulty)
    with gateway("--backend", backend.url, "--record-faults", log) as served:
        _, reply = ask(served), ask(served, tools=TOOLS)
    (record,) = read_lines(log)
    assert (record["text"], record["faults"]) == (faulty, ["text-after-block"])
    assert log.stat().st_mode & 0o777 == 0o600
    command = [sys.executable, "-m", "dsv4_stream", "parse", "--jsonl", log]
    assert "text-after-block" in subprocess.run(command, capture_output=True, text=True).stderr
    with gateway("--replay", log) as served:
        assert ask(served, tools=TOOLS) == reply


def test_replay(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text(json.dumps({"text": "A.</think>" + LIST_FILES}) + '\n\n"B.</think>Done here."\n')
    with gateway("--replay", log, "--reasoning-key", "reasoning") as served:
        create = served.client.chat.completions.create
        (call,) = create(**QUESTION, tools=TOOLS).choices[0].message.tool_calls
        assert call.function.name == "shell"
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
