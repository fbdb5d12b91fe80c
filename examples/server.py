"""Chat Completions, Messages and Responses on an engine in your own process.

pip install '.[turn]' starlette uvicorn
python examples/server.py tokenizer.json
"""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from dsv4_stream import PromptTokenizer, Segment, chat, messages, responses
from dsv4_stream.serving import ReplyError


def create_app(engine, tokenizer):
    """`engine(ids, max_tokens, **sampling)` yields lists of sampled ids, EOS included."""

    def sample(turn):
        for completion in turn:
            for ids in engine(completion.ids, completion.max_tokens, **completion.sampling):
                yield completion.feed_ids(ids)
                if completion.done:
                    break
            yield completion.finish()

    def stream(turn, writer):
        try:
            yield from map(writer.sse, sample(turn))
        except ReplyError as error:
            yield writer.error(502, error.code, str(error))

    def route(path, request_class, error_body):
        def answer(body):
            try:
                turn = request_class.parse(body).turn(tokenizer, grammars=())
                writer = turn.writer()
                if turn.request.stream:
                    return StreamingResponse(stream(turn, writer), media_type="text/event-stream")
                return JSONResponse(writer.completion([e for some in sample(turn) for e in some]))
            except chat.RequestError as error:
                return JSONResponse(error_body(400, "invalid_request", str(error)), 400)
            except ReplyError as error:
                return JSONResponse(error_body(502, error.code, str(error)), 502)

        async def endpoint(request):
            return await run_in_threadpool(answer, await request.body())

        return Route(path, endpoint, methods=["POST"])

    return Starlette(
        routes=[
            route("/v1/chat/completions", chat.ChatRequest, chat.error_body),
            route("/v1/messages", messages.MessagesRequest, messages.error_body),
            route("/v1/responses", responses.ResponsesRequest, responses.error_body),
        ]
    )


if __name__ == "__main__":
    tokenizer = PromptTokenizer(sys.argv[1])

    def stand_in(ids, max_tokens, **sampling):
        """Put your model here. This one says hello, in its reasoning and in its answer."""
        yield [*tokenizer.encode([Segment("Hello!", False)]), tokenizer.vocabulary.eos_id]

    uvicorn.run(create_app(stand_in, tokenizer), port=8400)
