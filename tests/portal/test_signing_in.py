"""Keys, sessions, links and the proxy's word, and what guards them."""

import socket
from contextlib import ExitStack

import psutil
import pytest
from starlette.applications import Starlette
from starlette.websockets import WebSocketDisconnect

from hpcnode.client.connection import Connection
from hpcnode.model.errors import LoginNeeded, NotPermitted
from hpcnode.portal.guards import Guards
from hpcnode.portal.head_access import in_thread
from hpcnode.portal.sockets import socket_route
from hpcnode.portal.state import Portal
from hpcnode.protocol import files, portal, requests, steps
from tests.support.live import wait_until
from tests.support.portal import answer, events, http_client, new_key, refusal

pytestmark = pytest.mark.slow
JOB = {"hold": True, "task": [{"command": "true"}]}
CSRF = "X-CSRF-Token"


@pytest.fixture
def browser(lab):
    with http_client(lab.url) as client:
        yield client


def follow_link(lab, browser, user):
    """The session's key, as the page would read it from its address."""
    followed = browser.get(lab.cluster.out("portal", "link", user=user).strip())
    assert followed.status_code == 303
    return followed.headers["location"].removeprefix("/#/signed-in/")


def test_a_stranger_gets_the_document_and_the_pages_and_nothing_else(lab, browser):
    for path, operations in answer(browser.get("/openapi.json"))["paths"].items():
        for method, operation in operations.items():
            if operation["operationId"] != "sign_in":
                refusal(browser.request(method, lab.url + path), 401)
    refusal(browser.get("/jobs", headers={"Authorization": "Bearer hpck_guessed"}), 401)
    page = browser.get(f"{lab.url}/jobs/7")
    assert page.headers["content-type"].startswith("text/html")
    assert "unsafe" not in page.headers["content-security-policy"]
    assert browser.get(f"{lab.url}/static/%2e%2e/role.py").status_code == 404


def test_a_link_works_once_and_its_cookie_alone_only_reads(lab, browser, users):
    link = lab.cluster.out("portal", "link", user=users[0]).strip()
    browser.head(link)
    followed = browser.get(link)
    assert {"httponly", "samesite=strict"} < set(followed.headers["set-cookie"].lower().split("; "))
    key, cookie = followed.headers["location"].rpartition("/")[2], browser.cookies["hpcnode"]
    assert "has been used" in refusal(browser.get(link), 403)
    session = answer(browser.get("/session"))
    assert (session["user"], session["read_only"], "csrf" in session) == (
        users[0].name,
        True,
        False,
    )
    for wrong in ({}, {CSRF: "guess"}, {CSRF: cookie}):
        refusal(browser.post("/jobs", json=JOB, headers=wrong), 403)
    with http_client(lab.url, cookie) as thief:
        refusal(thief.post("/keys"), 403)
    other_port = {CSRF: key, "Origin": "http://127.0.0.1:1"}
    assert "another site" in refusal(browser.post("/jobs", json=JOB, headers=other_port), 403)
    answer(browser.post("/jobs", json=JOB, headers={CSRF: key, "Origin": lab.url}), 201)
    answer(browser.delete("/session", headers={CSRF: key}), 204)
    refusal(browser.get("/jobs", headers={"Cookie": f"hpcnode={cookie}"}), 401)


def test_a_password_signs_in_and_guesses_are_slowed_for_their_address_alone(lab, browser, users):
    users[1].set_password("correct horse")

    def sign_in(password, address):
        proxied = {"X-Proxy-Secret": lab.proxy_secret, "X-Forwarded-For": address}
        body = {"user": users[1].name, "password": password}
        return browser.post("/session", json=body, headers=proxied)

    for _ in range(3):
        assert "wrong" in refusal(sign_in("guess", "192.0.2.1"), 401)
    assert "too many" in refusal(sign_in("correct horse", "192.0.2.1"), 429)
    session = answer(sign_in("correct horse", "192.0.2.2"))
    assert (session["user"], session["read_only"]) == (users[1].name, False)
    last = answer(lab.root.get("/audit?limit=1"))[0]
    assert (last["user"], last["source"]) == (users[1].name, "192.0.2.2")


def test_the_proxy_is_believed_only_with_its_secret(lab, browser, users):
    named = {"X-Remote-User": users[0].name}
    refusal(browser.post("/session", headers=named), 401)
    refusal(browser.post("/session", headers=named | {"X-Proxy-Secret": "a guess"}), 401)
    vouched = browser.post("/session", headers=named | {"X-Proxy-Secret": lab.proxy_secret})
    assert answer(vouched)["user"] == users[0].name


def test_the_head_itself_holds_a_read_only_key_to_reading(lab, users):
    key = new_key(lab.cluster, "--read-only", user=users[0])
    with http_client(lab.url, key) as client:
        answer(client.get("/jobs"))
        answer(client.post("/jobs/check", json=JOB))
        refusal(client.post("/jobs", json=JOB), 403)
    with Connection(lab.cluster.socket) as head:  # It is root's, until it is a visitor's.
        head.call(portal.Visit())
        with pytest.raises(LoginNeeded):
            head.call(requests.ListJobs())
        head.call(portal.PresentKey(key))
        for request in (portal.MakeApiKey(), files.PutFiles([], "batch"), steps.Tether(1)):
            with pytest.raises(NotPermitted, match="only read"):
                head.call(request)


def test_a_key_ends_when_it_is_revoked_or_expires(lab, users):
    made = lab.cluster.json("apikey", "create", user=users[0])
    assert made["key"].encode() not in b"".join(
        path.read_bytes() for path in (lab.cluster.folder / "head").glob("head.db*")
    )
    assert made["id"] in lab.cluster.out("apikey", "list", user=users[0])
    assert lab.cluster.run("apikey", "revoke", made["id"], user=users[1]).returncode == 1
    with http_client(lab.url, made["key"]) as client, events(client) as stream:
        lab.cluster.out("apikey", "revoke", made["id"], user=users[0])
        refusal(client.get("/jobs"), 401)
        assert list(stream)[-1][0] == "refusal"
    with http_client(
        lab.url, answer(lab.ann.post("/keys", json={"ttl": "1s"}), 201)["key"]
    ) as brief:
        wait_until(lambda: brief.get("/jobs").status_code == 401, "the key to expire")


def test_a_body_past_its_limit_is_refused_unread(lab):
    for path, size in (("session", 9000), ("jobs", 17 << 20), ("uploads", 3 << 30)):
        request = (
            f"POST /api/v1/{path} HTTP/1.1\r\nHost: here\r\nContent-Length: {size}\r\n"
            f"Authorization: {lab.ann.headers['authorization']}\r\n\r\n"
        )
        with socket.create_connection(("127.0.0.1", lab.ann.base_url.port)) as connection:
            connection.sendall(request.encode())
            assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_request_that_is_refused_in_the_middle_of_its_body_leaves_no_connection(lab):
    [portal_process] = psutil.Process(lab.cluster.head.pid).children()
    request = (
        b"POST /api/v1/uploads HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer hpck_guess\r\n"
        b"Transfer-Encoding: chunked\r\n\r\n" + b"1\r\nx\r\n" * 100
    )
    with socket.create_connection(("127.0.0.1", lab.ann.base_url.port)) as connection:
        connection.sendall(request)
        assert connection.recv(12) == b"HTTP/1.1 401"
        own = connection.getsockname()
        wait_until(
            lambda: all(each.raddr != own for each in portal_process.net_connections("tcp")),
            "the portal to hang up",
            seconds=15,
        )


def test_one_users_stalled_requests_do_not_hold_up_another(lab):
    stalled = (
        "POST /api/v1/uploads HTTP/1.1\r\nHost: here\r\nContent-Length: 9\r\n"
        f"Authorization: {lab.ann.headers['authorization']}\r\n\r\n"
    )
    with ExitStack() as stack:
        for _ in range(50):
            address = ("127.0.0.1", lab.ann.base_url.port)
            stack.enter_context(socket.create_connection(address)).sendall(stalled.encode())
        answer(lab.bo.get("/jobs", timeout=15))  # which is less than the stalled ones are given


@pytest.mark.filterwarnings("ignore:Using `httpx` with")
def test_a_websocket_needs_the_portals_origin_and_the_whole_session(lab, browser, users):
    from starlette.testclient import TestClient

    async def greet(portal, websocket, head):
        await websocket.accept()
        cluster = await in_thread(lambda: head.call(requests.ViewCluster()))
        await websocket.send_text(cluster.user)

    state = Portal(lab.cluster.socket, "", "http://testserver", None, is_behind_proxy=False)
    app = Guards(Starlette(routes=[socket_route(state, "/greet", greet)]), state.url)
    key = follow_link(lab, browser, users[0])

    def greeting(query, origin):
        headers = {"Cookie": f"hpcnode={browser.cookies['hpcnode']}", "Origin": origin}
        with TestClient(app, backend="trio").websocket_connect(query, headers=headers) as opened:
            return opened.receive_text()

    assert greeting(f"/greet?csrf={key}", state.url) == users[0].name
    for query, origin in ((f"/greet?csrf={key}", f"{state.url}:8888"), ("/greet", state.url)):
        with pytest.raises(WebSocketDisconnect):
            greeting(query, origin)
