"""Claude Code reads a PNG through the gateway, before a scripted V4.1."""

from base64 import b64decode

from agent_support import KEY, Sandbox, skip_unless_isolated
from real_tokenizer import decode, encode
from servers import IMAGE_ID, Backend, frames, gateway, id_frames, png, write_v41_tokenizer
from test_claude_code import claude

READ = (
    'I should look.</think>\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name="Read">\n'
    '<｜DSML｜ parameter name="file_path" string="true">{}</｜DSML｜ parameter>\n'
    "</｜DSML｜ invoke>\n</｜DSML｜ calls>"
)
ANSWER = "Seen.</think>It is noise."


def read_a_png(folder, image, answer, image_status=None):
    """The backend's request after the call, and the gateway's log."""
    skip_unless_isolated()
    with Backend(owned_by="vllm", root="DeepSeek-V4.1-Flash") as backend:
        backend.image_status = image_status
        flags = ["--backend", backend.url, "--tokenizer", write_v41_tokenizer(folder)]
        with gateway(*flags, DSV4_STREAM_API_KEY=KEY) as served:
            sandbox = Sandbox(folder, served)
            path = sandbox.work / "screen.png"
            path.write_bytes(image)
            backend.play(READ.format(path), answer)
            assert claude(sandbox)["result"] == "It is noise."
            return backend.requests[1], served.log()


def test_the_model_is_sent_the_image(tmp_path):
    image = png(64, 48)
    request, log = read_a_png(tmp_path, image, id_frames([*encode(ANSWER), 1]))
    (part,) = request.body["content_parts"]
    head, data = part["url"].split(",")
    assert (head, b64decode(data)[:24]) == ("data:image/png;base64", image[:24])  # up to its size
    ids = request.body["token_ids"]
    assert decode(ids[: ids.index(IMAGE_ID)]).endswith("<｜User｜><tool_result>")
    assert data[:40] not in log


def test_the_task_goes_on_where_images_cannot_be_served(tmp_path):
    request, log = read_a_png(tmp_path, png(), frames(ANSWER), image_status=403)
    assert "<tool_result>[Unsupported Image]" in decode(request.body["prompt"])
    assert "1 of the history's images" in log
