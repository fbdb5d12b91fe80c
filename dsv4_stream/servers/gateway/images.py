"""Which images the gateway passes on. It never fetches or decodes one."""

import re

from dsv4_stream.prompt.messages import Image
from dsv4_stream.servers.gateway.backends.interface import BackendSetup
from dsv4_stream.serving.requests.images import dialect_obstacle

_INLINE = re.compile(r"data:[^,]{0,100};base64,.")
# SGLang would open anything else as a file on its machine.
_ON_THE_WEB = ("http://", "https://")


def obstacle(setup: BackendSetup, allows_urls: bool, image: Image) -> str:
    """Why an image cannot be served and what would help, or `""`."""
    if cause := dialect_obstacle(setup.dialect) or setup.image_obstacle:
        return cause
    if _INLINE.match(image.url):
        return ""
    if not image.url.startswith(_ON_THE_WEB):
        return "the image has no URL that can be passed on; send it as a data: URL in base64"
    if allows_urls:
        return ""
    return (
        "the backend would fetch the image's URL; "
        "send it as a data: URL, or start the gateway with --allow-image-urls"
    )
