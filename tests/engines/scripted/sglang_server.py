"""SGLang's own handlers of three APIs and of `/generate`, behind routes like its server's."""

import scripted.gpu_stand_ins  # noqa: F401

# isort: split

import argparse
from inspect import isasyncgen
from types import SimpleNamespace

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from sglang.srt.entrypoints import http_server
from sglang.srt.entrypoints.openai import protocol
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.entrypoints.openai.serving_completions import OpenAIServingCompletion
from sglang.srt.entrypoints.openai.serving_responses import OpenAIServingResponses
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context
from sglang.srt.server_args import ServerArgs

from scripted.play import CONTEXT_LENGTH, MODEL, RecordRequests
from scripted.sglang_manager import ScriptedManager

# SGLang's template manager for a checkpoint with no chat template, such as V4's.
NO_TEMPLATE = SimpleNamespace(
    chat_template_name=None,
    completion_template_name=None,
    python_chat_template=None,
    jinja_template_content_format="string",
    jinja_template_may_reorder_tool_results=False,
    reasoning_config=None,
    force_reasoning=False,
)


def create_app(manager):
    app = FastAPI()
    completions = OpenAIServingCompletion(manager, NO_TEMPLATE)
    chat = OpenAIServingChat(manager, NO_TEMPLATE)
    responses = OpenAIServingResponses(manager, NO_TEMPLATE)

    @app.get("/health")
    def health():
        return Response()

    @app.get("/v1/models")
    def models():
        card = protocol.ModelCard(id=MODEL, root=MODEL, max_model_len=CONTEXT_LENGTH)
        return protocol.ModelList(data=[card])

    @app.get("/model_info")
    def model_info():
        return {"model_path": "deepseek-ai/DeepSeek-V4-Flash", "model_type": "deepseek_v4"}

    http_server.set_global_state(SimpleNamespace(tokenizer_manager=manager))
    app.post("/generate")(http_server.generate_request)

    @app.post("/v1/completions")
    async def complete(request: protocol.CompletionRequest, raw_request: Request):
        return await completions.handle_request(request, raw_request)

    @app.post("/v1/chat/completions")
    async def complete_chat(request: protocol.ChatCompletionRequest, raw_request: Request):
        return await chat.handle_request(request, raw_request)

    @app.post("/v1/responses")
    async def respond(request: protocol.ResponsesRequest, raw_request: Request):
        reply = await responses.create_responses(request, raw_request)
        return (
            StreamingResponse(reply, media_type="text/event-stream") if isasyncgen(reply) else reply
        )

    return RecordRequests(app)


def main():
    load_plugins()
    command_line = argparse.ArgumentParser()
    ServerArgs.add_cli_args(command_line)
    flags = command_line.parse_args()
    server_args = get_context().override_server_args(
        reasoning_parser=flags.reasoning_parser,
        tool_call_parser=flags.tool_call_parser,
        grammar_backend="xgrammar",
        enable_cache_report=True,
    )
    manager = ScriptedManager(server_args.install(), flags.model_path)
    uvicorn.run(create_app(manager), host=flags.host, port=flags.port)


if __name__ == "__main__":
    main()
