"""`dsv4-stream proxy` as HTTP: addresses, headers, waiting and limits."""

import gzip
import json
import shutil
import ssl
import subprocess
import threading
from codecs import BOM_UTF8

import pytest
from hosts import chunks, completion, seen, serve, sse
from multidict import CIMultiDict
from servers import QUESTION, Backend, gateway, send
from support import TOOLS, block, invoke, parameter

from dsv4_stream.cli.listening import base_url
from dsv4_stream.servers.proxy.upstream import Upstream, passed_on

LS = ("shell", {"command": "ls"})
LEAKED = completion("Hi" + block(invoke("shell", parameter("command", "ls"))))
ASKED = {**QUESTION, "tools": TOOLS}
JSON = ("Content-Type", "application/json")


@pytest.mark.parametrize(
    ("base", "asked", "sent"),
    [
        ("", "/v1/chat/completions", "/v1/chat/completions"),
        ("", "/chat/completions", "/v1/chat/completions"),
        ("", "/beta/completions?a=%2F", "/beta/completions?a=%2F"),
        ("/v1", "/anthropic/v1/messages", "/anthropic/v1/messages"),
        ("/v1", "/betamax", "/v1/betamax"),
        ("/beta", "/v1/chat/completions", "/beta/chat/completions"),
        ("/beta", "/beta/chat/completions", "/beta/chat/completions"),
        ("/anthropic", "/v1/messages", "/anthropic/v1/messages"),
        ("/anthropic/", "/anthropic/v1/messages", "/anthropic/v1/messages"),
        ("/anthropic/v1", "/v1/messages", "/anthropic/v1/messages"),
        ("/v1/openai", "/v1/models", "/v1/openai/models"),
    ],
)
def test_where_a_path_leads(base, asked, sent):
    upstream = Upstream(base_url("--upstream", f"https://host.example{base}", ""), 1)
    assert str(upstream.locate(asked)) == f"https://host.example{sent}"


def test_only_the_headers_of_one_connection_are_kept_back():
    meant = [("originator", "codex"), ("x-tag", "a"), ("x-tag", "b"), ("hostname", "h")]
    own = [("Connection", "close, X-Hop"), ("x-hop", "1"), ("TE", "trailers"), ("Origin", "o")]
    assert list(passed_on(CIMultiDict([*own, *meant])).items()) == meant


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions"])
def test_repeated_headers_go_both_ways(proxy, backend, path):
    serve(backend, (200, [json.dumps(LEAKED).encode()], [JSON, ("Link", "a"), ("Link", "b")]))
    headers = CIMultiDict([("X-Tag", "a"), ("x-tag", "b"), ("originator", "codex")])
    _, response = send(proxy, ASKED, path, headers=headers)
    got = backend.requests[0].headers
    assert (got.get_all("X-Tag"), got["originator"]) == (["a", "b"], "codex")
    assert response.headers.get_all("Link") == ["a", "b"]


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
def test_blank_lines_reach_a_client_that_waits(proxy, backend, path):
    has_heard = threading.Event()

    def queued():
        yield b"\n"
        assert has_heard.wait(20)
        yield json.dumps(completion("Hello.")).encode()

    serve(backend, (200, queued(), [JSON]))
    _, response = send(proxy, {**QUESTION, "model": "deepseek-v4"}, path)
    assert (response.read(1), response.headers["Content-Type"]) == (b"\n", JSON[1])
    has_heard.set()
    assert "Hello." in str(json.load(response))


@pytest.mark.parametrize("end", [b"\r", b"\r\n"])
def test_a_stream_with_a_byte_order_mark_or_other_line_ends_is_repaired(proxy, backend, end):
    frames = sse(chunks(LEAKED, lambda text: [text] * bool(text))[1:])
    serve(backend, [BOM_UTF8 + b"".join(frames).replace(b"\n", end)])
    stream = proxy.client.chat.completions.create(**ASKED, stream=True)
    assert seen([each.to_dict() for each in stream])["calls"] == [LS]


def test_a_body_of_48_mib_is_passed_on(proxy, backend):
    serve(backend, completion("Seen."))
    messages = [{"role": "user", "content": "A" * (48 << 20)}]
    assert send(proxy, {**QUESTION, "messages": messages})[1].status == 200
    assert backend.requests[0].body["messages"] == messages
    assert send(proxy, "", headers={"Content-Length": str(66 << 20)})[1].status == 413


@pytest.mark.parametrize(("status", "stream"), [(200, False), (200, True), (500, False)])
def test_a_reply_past_the_limit_is_an_error(proxy, backend, status, stream):
    packed = gzip.compress(b"x" * (1 << 20)) * 70
    serve(backend, (status, [packed], [("Content-Encoding", "gzip")]))
    assert b"over 64 MiB" in send(proxy, {**ASKED, "stream": stream})[1].read()


def test_the_environment_names_a_proxy_and_who_needs_none(backend, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password other-secret")
    with Backend() as between:
        settings = {"HTTP_PROXY": between.url.removesuffix("/v1"), "NETRC": str(tmp_path / "netrc")}
        for exempt, server, path in [("", between, backend.url), ("127.0.0.1", backend, "/v1")]:
            serve(server, completion("Hello."))
            options = {**settings, "NO_PROXY": exempt, "command": "proxy"}
            with gateway("--upstream", backend.url, **options) as proxy:
                assert send(proxy, QUESTION, headers={})[1].status == 200
            (request,) = server.requests
            assert request.path == f"{path}/chat/completions"
            assert request.headers["Authorization"] is None


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_bad_certificate_is_named(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    class SecureBackend(Backend):
        def get_request(self):
            connection, address = super().get_request()
            return context.wrap_socket(connection, server_side=True), address

    with SecureBackend() as host:
        serve(host, completion("Hello."))
        options = ["--upstream", host.url.replace("http", "https")]
        with gateway(*options, command="proxy") as proxy:
            assert b"certificate was refused: self" in send(proxy, QUESTION)[1].read()
        with gateway(*options, command="proxy", SSL_CERT_FILE=str(certificate)) as proxy:
            assert b"Hello." in send(proxy, QUESTION)[1].read()
