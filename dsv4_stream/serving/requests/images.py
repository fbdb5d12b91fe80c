"""Which of a request's images are served, and what becomes of the others."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.prompt.messages import IMAGE_NOTE, Image, Message
from dsv4_stream.serving.requests.history import have_images
from dsv4_stream.serving.requests.request import Request

_NO_URL = "an image needs its data or a URL, since this server keeps no files"


def dialect_obstacle(dialect: Dialect) -> str:
    if dialect.rich_messages:
        return ""
    return f"{dialect.name} reads only text; remove the image, or use a v4.1 model"


def screen_images(request: Request, obstacle: Callable[[Image], str]) -> Request:
    """The request with only the images that can be served: those whose `obstacle` is `""`.

    One that the user has just attached is refused, since they can take it back. Any other
    leaves its note, and its obstacle in `unseen_images`.
    """
    if not have_images(request.messages):
        return request
    unseen = list(request.unseen_images)

    def screen(piece: str | Image) -> str | Image:
        if isinstance(piece, str) or not (cause := obstacle(piece) if piece.url else _NO_URL):
            return piece
        if piece.is_new:
            raise RequestError(f"{piece.place}.type", cause)
        unseen.append(cause)
        return IMAGE_NOTE

    def screened(message: Message) -> Message:
        if message.pieces:
            message = copy(message)
            message.write([screen(piece) for piece in message.pieces or ()])
        return message

    messages = [screened(message) for message in request.messages]
    return replace(request, messages=messages, unseen_images=unseen)
