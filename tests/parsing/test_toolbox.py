"""The parser knows a tool by the name that the model reads, in the shape of any protocol."""

import pytest
from support import block, invoke, parameter

from dsv4_stream import StreamParser, collect
from dsv4_stream.parsing.arguments.schemas import Toolbox
from dsv4_stream.responses import ResponsesRequest

PATH = {"properties": {"path": {"type": "string"}}}
CHAT_CUSTOM = {"type": "custom", "custom": {"name": "patch"}}
RESPONSES_CUSTOM = {"type": "custom", "name": "patch"}
NAMESPACE = {
    "type": "namespace",
    "name": "fs",
    "tools": [{"type": "function", "name": "read", "parameters": PATH}, RESPONSES_CUSTOM],
}


@pytest.mark.parametrize(
    ("tool", "name"),
    [(CHAT_CUSTOM, "patch"), (RESPONSES_CUSTOM, "patch"), (NAMESPACE, "fs__patch")],
)
def test_a_damaged_call_of_a_custom_tool_is_repaired(tool, name):
    parser = StreamParser("chat", tools=[tool])
    text = block(invoke(name, parameter("input", "a\nb"))).replace("parameter>", "param>")
    (call,) = collect(parser.feed(text) + parser.finish("stop"))["tool_calls"]
    assert call["function"] == {"name": name, "arguments": '{"input": "a\\nb"}'}
    assert Toolbox([tool], False).is_custom(name)


def test_what_anthropic_calls_custom_is_a_function():
    toolbox = Toolbox([{"type": "custom", "name": "read", "input_schema": PATH}], False)
    assert not toolbox.is_custom("read")
    assert toolbox.find("read").names() == ["path"]


@pytest.mark.parametrize("dialect", ["v4", "v4.1"])
def test_the_tools_of_a_namespace_are_those_of_the_prompt(dialect):
    plan = ResponsesRequest.parse({"input": "?", "tools": [NAMESPACE]}, dialect=dialect)
    toolbox = Toolbox([NAMESPACE], dialect == "v4.1")
    assert not toolbox.declares("fs")
    assert {name: toolbox.find(name).names() for name in toolbox.names()} == {
        each["name"]: list(each["parameters"]["properties"]) for each in plan.schemas
    }
