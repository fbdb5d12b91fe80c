"""What a request must pass: routes, keys and limits."""

import json
import socket
from urllib.parse import urlsplit

import openai
import pytest
from servers import QUESTION, ask, gateway, send

DEEP_TOOL = {"name": "f", "parameters": {"enum": json.loads("[" * 200 + "]" * 200)}}


def test_routes(served):
    assert [model.id for model in served.client.models.list()] == ["served"]
    assert send(served, QUESTION, "/chat/completions")[1].status == 200
    assert send(served, None, "/health", "GET", headers={})[1].status == 200
    _, missing = send(served, QUESTION, "/v1/embeddings")
    assert (missing.status, json.load(missing)["error"]["code"]) == (404, "no_such_route")
    assert served.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize(
    "header", [None, "Bearer", "Bearer front", "Basic front-secret", "Bearer é"]
)
@pytest.mark.parametrize(("method", "path"), [("POST", "/chat/completions"), ("GET", "/v1/models")])
def test_a_wrong_key_is_refused(served, backend, header, method, path):
    backend.say("never")
    _, response = send(served, QUESTION, path, method, {"Authorization": header} if header else {})
    assert (response.status, json.load(response)["error"]["code"]) == (401, "invalid_api_key")
    assert backend.requests == []


def test_keys_stay_on_their_own_side(served, backend):
    backend.follow(lambda _: (500, [b'{"error": {"message": "no good: back-secret"}}']))
    with pytest.raises(openai.InternalServerError, match="no good") as raised:
        ask(served)
    assert backend.requests[0].headers["Authorization"] == "Bearer back-secret"
    assert "front-secret" not in str(backend.requests[0])
    assert "secret" not in served.log() + str(raised.value)


@pytest.mark.parametrize(
    ("body", "param"),
    [
        (b"{", "body"),
        (b"[" * 100_000, "body"),
        (b"[]", "body"),
        ({**QUESTION, "n": 17}, "n"),
        ({**QUESTION, "tools": [{"function": DEEP_TOOL}]}, "tools[0].function.parameters"),
    ],
    ids=["cut", "deep", "list", "n", "deep schema"],
)
def test_a_bad_request(served, body, param):
    _, response = send(served, body)
    assert (response.status, json.load(response)["error"]["param"]) == (400, param)


def test_an_oversized_body_is_refused_unread(served):
    headers = {"Authorization": "Bearer front-secret", "Content-Length": str(1 << 30)}
    assert send(served, b"{", headers=headers)[1].status == 413
    assert send(served, iter([b" " * (1 << 20)] * 48 + [b" "]))[1].status == 413
    assert send(served, {"messages": [{}] * 600_000})[1].status == 413


def test_a_million_token_conversation_is_accepted(served, backend):
    backend.say("</think>Read.")
    messages = [{"role": "user", "content": '漢"[,' * 1_000_000}]
    assert json.load(send(served, {"messages": messages})[1])["model"] == "served"
    assert backend.requests[0].body["model"] == "served"


@pytest.mark.parametrize(("key", "status"), [("front-secret", 200), ("front", 401), ("", 401)])
def test_the_key_as_x_api_key(served, backend, key, status):
    backend.say("</think>Hello.")
    assert send(served, QUESTION, headers={"x-api-key": key})[1].status == status


def test_a_wrong_method_names_the_right_one(served):
    _, response = send(served, None, method="GET")
    assert (response.status, response.headers["Allow"]) == (405, "POST")


def test_a_malformed_request_is_not_quoted_in_the_log(served):
    address = urlsplit(served.url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nAuthorization : Bearer front-secret\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert "secret" not in served.log()


def test_a_body_that_never_arrives(impatient):
    _, response = send(impatient, b"{", headers={"Content-Length": "100"})
    assert (response.status, json.load(response)["error"]["code"]) == (408, "request_timeout")


def from_page(served, origin, method="POST", **more):
    headers = {"Origin": origin, "Content-Type": "text/plain", **more}
    return send(served, QUESTION, method=method, headers=headers)[1]


@pytest.mark.parametrize(
    "origin",
    ["https://other.example", "null", "http://localhost.other.example", "http://127.0.0.1.example"],
)
def test_another_sites_page_cannot_use_a_keyless_gateway(eager, backend, origin):
    response = from_page(eager, origin)
    assert (response.status, backend.requests) == (403, [])
    assert "--allow-origin" in json.load(response)["error"]["message"]


def test_a_page_that_points_its_own_name_at_the_gateway_is_refused(eager):
    host = f"other.example:{urlsplit(eager.url).port}"
    assert from_page(eager, f"http://{host}", Host=host).status == 403


@pytest.mark.parametrize(
    ("origin", "headers"),
    [
        ("http://localhost:3000", {}),
        ("http://tauri.localhost", {}),
        ("vscode-webview://abc", {}),
        ("app://.", {}),
        ("file://", {}),
        ("https://chat.example", {"Host": "chat.example"}),
        ("http://chat.example:8080", {"X-Forwarded-Host": "chat.example:8080"}),
        ("https://chat.example", {"Sec-Fetch-Site": "same-origin"}),
    ],
)
def test_desktop_apps_and_pages_behind_a_reverse_proxy_are_served(eager, origin, headers):
    response = from_page(eager, origin, **headers)
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, None)


def test_with_a_key_the_key_decides(served):
    assert from_page(served, "https://other.example").status == 401
    assert from_page(served, "https://other.example", **{"x-api-key": "front-secret"}).status == 200


def test_an_allowed_origin_gets_cors(backend):
    app, asked = "https://app.example", {"Access-Control-Request-Headers": "authorization"}
    with gateway("--backend", backend.url, "--allow-origin", app + "/") as served:
        preflight = from_page(served, app, "OPTIONS", **asked)
        assert (preflight.status, backend.requests) == (204, [])
        assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
        streamed = send(served, {**QUESTION, "stream": True}, headers={"Origin": app})[1]
        refused = send(served, b"{", headers={"Origin": app})[1]
        for response in (preflight, streamed, refused):
            assert response.headers["Access-Control-Allow-Origin"] == app
        assert from_page(served, "https://other.example", "OPTIONS", **asked).status == 403
