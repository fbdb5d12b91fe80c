"""The real `openai` SDK, through the real gateway."""

import threading

import openai
import pytest
from openai.types.responses import Response
from pydantic import BaseModel
from responses_support import FUNCTIONS, PATCH, TEAM, check, outcome_of
from servers import both_ways, gateway, in_step
from support import EOS, block, invoke, parameter

QUESTION = {"role": "user", "content": "Go."}
LS = invoke("shell", parameter("command", "ls"))


@pytest.fixture(scope="module")
def responses(backend):
    with gateway("--backend", backend.url, "--keep-alive", 0.05) as served:
        yield served.client.responses


def create(responses, stream, *items, **body):
    body |= {"model": "m", "input": [QUESTION, *items], "tools": [*FUNCTIONS, PATCH, TEAM]}
    if stream:
        events = list(responses.create(**body, stream=True))
        check([event.to_dict() for event in events])
        return events[-1].response
    return Response.model_validate(responses.create(**body).to_dict(), strict=True)


@both_ways
@pytest.mark.parametrize("summary", [None, "auto"])
def test_a_tool_loop(responses, backend, stream, summary):
    patch = invoke("apply_patch", parameter("input", "+é\n"))
    turn = "Hm.</think>On it." + block(LS, patch, invoke("team__spawn", parameter("task", "x")))
    backend.play(turn, "Good.</think>Done.")
    first = create(responses, stream, reasoning={"summary": summary})
    _, text, *calls = first.output
    assert (text.phase, first.usage.output_tokens) == ("commentary", 7)
    assert [(call.type, call.namespace, call.name) for call in calls] == [
        ("function_call", None, "shell"),
        ("custom_tool_call", None, "apply_patch"),
        ("function_call", "team", "spawn"),
    ]
    results = [{"type": f"{c.type}_output", "call_id": c.call_id, "output": c.name} for c in calls]
    assert create(responses, stream, *first.output, *results[::-1]).output_text == "Done."
    before, after = [request.body["prompt"] for request in backend.requests]
    assert after.startswith(f"{before}{turn}{EOS}<｜User｜><tool_result>shell<")


@both_ways
def test_only_calls_that_ended_arrive(responses, backend, stream):
    backend.say("</think>" + block(LS, LS).rpartition("ls<")[0], "length")
    response = create(responses, stream)
    assert response.incomplete_details.reason == "max_output_tokens"
    calls = outcome_of(response.to_dict())["tool_calls"]
    assert calls == [{"name": "shell", "arguments": {"command": "ls"}}]


def test_the_stream_helper_parses_a_format_across_keep_alives(responses, backend):
    class Answer(BaseModel):
        city: str

    signs, types = threading.Semaphore(0), []
    backend.play(in_step(['{"city": ', '"Tartu"}'], signs))
    body = {"model": "m", "input": "Where?", "reasoning": {"effort": "none"}}
    with responses.stream(**body, text_format=Answer) as stream:
        for event in stream:
            types.append(event.type)
            if types[-2:] == ["response.output_text.delta", "response.in_progress"]:
                signs.release()
        assert stream.get_final_response().output_parsed == Answer(city="Tartu")
    assert "response.in_progress" in types[types.index("response.output_text.delta") :]


def test_state_is_refused(responses):
    with pytest.raises(openai.BadRequestError, match="keeps no state") as raised:
        responses.create(model="m", input="And?", previous_response_id="resp_1")
    assert raised.value.param == "previous_response_id"
