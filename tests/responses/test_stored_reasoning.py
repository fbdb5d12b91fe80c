"""Clients store `encrypted_content`, so that of an earlier release must still open."""

import pytest

from dsv4_stream.responses import ResponsesRequest

TEXT = 'Look "it" up.\n好'
# As 0.3 wrote it, for a request that asked for a summary.
STORED = {
    "type": "reasoning",
    "id": "rs_0_de9a74a15881289e347704a7",
    "status": "completed",
    "content": None,
    "encrypted_content": 'dsv4-plain:Look "it" up.\n好',
    "summary": [{"type": "summary_text", "text": TEXT}],
}


@pytest.mark.parametrize("item", [STORED, {**STORED, "summary": []}], ids=["whole", "no summary"])
def test_the_reasoning_that_0_3_wrote_reaches_the_prompt(item):
    call = {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "1", "output": "a"}
    history = [{"role": "user", "content": "Go."}, item, call, result]
    body = {"input": history, "tools": [{"type": "function", "name": "f"}]}
    assert f"<think>{TEXT}</think>" in ResponsesRequest.parse(body).prompt
