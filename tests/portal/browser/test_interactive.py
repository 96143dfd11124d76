"""Terminals, notebooks and graphical programs, with a real shell, JupyterLab and Xvnc."""

import os
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from hpcnode.portal import limits
from hpcnode.security import certificates
from tests.portal.browser.steps import PHONE, fill, open_tab, press
from tests.portal.test_process import url_of
from tests.support.live import HPCNODE, PATIENCE, Daemon, wait_until
from tests.support.needs import needs_programs
from tests.support.portal import answer, http_client, new_key, refusal
from tests.support.self_signed import self_signed

pytestmark = pytest.mark.slow
JUPYTER_PATIENCE_MS = 120_000
PORTS = range(25780, 25800)  # for notebooks; another run of these tests may have some

# How a socket to this URL fares: "open", or else the reason that it was given.
TRY_SOCKET = """(url) => new Promise((resolve) => {
  const socket = new WebSocket(url.replace("KEY", localStorage.getItem("hpcnode.csrf")));
  socket.onmessage = () => resolve("open");
  socket.onclose = ({ reason }) => resolve(reason);
})"""


def photograph(page, name):
    if folder := os.environ.get("HPCNODE_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def start(page, title, **fields):
    """The id of the job."""
    page.get_by_role("link", name="Interactive", exact=True).click()
    press(page, title)
    expect(page.get_by_role("button", name=f"Start {title.lower()}")).to_be_visible()
    fill(page, **fields)
    photograph(page, f"start-{title}-{page.viewport_size['width']}")
    press(page, f"Start {title.lower()}")
    page.wait_for_url("**/#/jobs/*")
    return int(page.url.rpartition("/")[2])


def open_window(page, link):
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=link).click()
    return opened.value


def type_line(window, line, wanted):
    expect(window.locator(".xterm-rows")).to_contain_text("$")
    window.keyboard.insert_text(line)
    window.keyboard.press("Enter")
    expect(window.locator(".xterm-rows")).to_contain_text(wanted)


def socket_url(lab, job, way, query=""):
    return f"{lab.url.replace('http', 'ws')}/api/v1/jobs/{job}/{way}?csrf=KEY{query}"


def processes_of(user, name):
    found = psutil.process_iter(["uids", "name", "cmdline"])
    return [p for p in found if p.info["uids"].real == user.uid and p.info["name"] == name]


def test_a_terminal_is_started_used_resized_and_ended(lab, visit):
    page = visit(lab.ann)
    job = start(page, "Terminal", Cores="1")
    window = open_window(page, "Open terminal")
    type_line(window, "echo $(id -un)-$HPCNODE_JOB_ID é$((6*7))", f"{lab.ann.name}-{job} é42")
    type_line(window, r"printf '\033[31m<b>%s</b>\033[m\n' red", "<b>red</b>")
    assert (
        window.get_by_text("<b>red</b>").evaluate("e => getComputedStyle(e).color")
        == "rgb(204, 0, 0)"
    )
    photograph(window, "terminal")
    window.set_viewport_size(PHONE["viewport"])
    type_line(window, "until [ $(tput cols) -lt 50 ]; do sleep 0.1; done; echo narrow$?", "narrow0")
    type_line(window, "seq 50000; yes $((111*3))x", "333x")
    press(window, "Ctrl-C")
    type_line(window, "echo stopped$?", "stopped130")
    window.keyboard.press("Control+d")
    expect(window.get_by_role("alert")).to_contain_text("The shell has ended.")
    photograph(window, "terminal-phone")
    press(window, "Connect again")
    expect(window.get_by_role("alert")).to_be_hidden()
    type_line(window, "echo again$?; tail -f /dev/null", "again0")
    wait_until(lambda: processes_of(lab.ann, "tail"), "the program")
    window.close()
    wait_until(lambda: not processes_of(lab.ann, "tail"), "the hang-up")
    assert lab.view(job)["state"] == "Running"


def test_a_terminal_enters_an_instance_and_is_for_the_owners_session_alone(lab, visit):
    job = lab.submit("--sweep", "1-2", "sleep", "infinity")
    wait_until(lambda: lab.view(job)["counts"]["Running"] == 2, "both instances")
    page = visit(lab.ann, f"jobs/{job}")
    open_tab(page, "Connect")
    fill(page, Index="2")
    photograph(page, "connect")
    window = open_window(page, "Open a terminal")
    type_line(window, "echo index$HPCNODE_INDEX", "index2")
    url = socket_url(lab, job, "terminal", "&index=1")
    assert "belongs to" in visit(lab.bob).evaluate(TRY_SOCKET, url)
    assert f"Only {lab.ann.name}" in visit(None).evaluate(TRY_SOCKET, url)
    assert "rows" in page.evaluate(TRY_SOCKET, f"{url}&rows=0")
    assert "2 instances" in page.evaluate(TRY_SOCKET, socket_url(lab, job, "terminal"))
    page.goto("/#/account")
    press(page, "Sign out")
    expect(window.get_by_role("alert")).to_be_visible()


def test_connections_into_jobs_are_limited_for_each_user(lab, visit):
    jobs = {user: lab.submit("sleep", "infinity", user=user) for user in (lab.ann, lab.bob)}
    for job in jobs.values():
        lab.live.wait_for_state(job, "Running")
    page, url = visit(lab.ann), socket_url(lab, jobs[lab.ann], "terminal")
    many = f"([url, length]) => Promise.all(Array.from({{ length }}, () => ({TRY_SOCKET})(url)))"
    fates = page.evaluate(many, [url, limits.JOB_CONNECTIONS + 1])
    assert [fate for fate in fates if fate != "open"] == [
        f"You have {limits.JOB_CONNECTIONS} connections into jobs, which is the limit."
    ]
    assert visit(lab.bob).evaluate(TRY_SOCKET, socket_url(lab, jobs[lab.bob], "terminal")) == "open"
    page.reload()
    wait_until(lambda: page.evaluate(TRY_SOCKET, url) == "open", "room for another")


@needs_programs("Xvnc", "xmessage", "xdpyinfo")
def test_a_graphical_program_shows_takes_input_and_is_private(lab, visit):
    page = visit(lab.ann)
    program = "echo $DISPLAY\nxmessage -geometry 1200x680+0+0 -bg red -default okay Hello"
    job = start(page, "Graphical program", Program=program)
    window = open_window(page, "Open graphical program")
    is_red = "c => c.getContext('2d').getImageData(300, 300, 1, 1).data.join() === '255,0,0,255'"
    wait_until(lambda: window.locator("canvas").evaluate(is_red), "the program's window")
    photograph(window, "desktop")
    display = wait_until(lambda: lab.live.out("job", "output", job, user=lab.ann).strip())
    looked = subprocess.run(["xdpyinfo", "-display", display], capture_output=True, **lab.bob.popen)
    assert b"Authorization required" in looked.stderr
    [server] = processes_of(lab.ann, "Xvnc")
    assert server.net_connections("inet") == []
    assert "belongs to" in visit(lab.bob).evaluate(TRY_SOCKET, socket_url(lab, job, "desktop"))
    window.set_viewport_size(PHONE["viewport"])
    window.reload()
    wait_until(lambda: window.locator("canvas").evaluate(is_red), "the window again")
    photograph(window, "desktop-phone")
    window.locator("canvas").hover()
    press(window, "Enter")
    expect(window.get_by_text("The job has ended.")).to_be_visible()
    assert lab.view(job)["state"] == "Finished"


def test_what_a_node_lacks_is_said_plainly(lab, visit):
    page = visit(lab.ann, **PHONE)
    job = start(page, "Notebook", Run_first="PATH=/nowhere")
    expect(
        page.get_by_text(re.compile("^hpcnode: jupyter-lab is not on the PATH")).first
    ).to_be_visible()
    page.goto(f"/static/window.html#/notebook/{job}")
    expect(page.get_by_text("pip install jupyterlab")).to_be_visible()
    photograph(page, "lacking-phone")
    Path(lab.bob.home, ".bash_profile").write_text("job_path= PATH=/nowhere\n")
    try:
        page = visit(lab.bob)
        start(page, "Graphical program", Program="xterm")
        expect(
            page.get_by_text(re.compile("^hpcnode: Xvnc is not on the PATH")).first
        ).to_be_visible()
    finally:
        Path(lab.bob.home, ".bash_profile").unlink()


def test_bad_interactive_jobs_are_refused(lab):
    with http_client(lab.url, new_key(lab.live, user=lab.ann)) as ann:

        def post(kind, **body):
            return ann.post("/jobs/interactive", params={"kind": kind}, json=body)

        assert "needs a program" in refusal(post("desktop"), 400)
        assert "kind" in refusal(post("spreadsheet"), 400)
        assert "one task" in refusal(post("notebook", task=[{"sweep": "1-2"}]), 400)
        job = answer(post("terminal"), 201)["id"]
        assert "no notebook" in refusal(ann.post(f"/jobs/{job}/notebook"), 409)


@pytest.fixture
def secure_url(lab, folder):
    """Of a second portal, with one certificate for one IP address."""
    key = certificates.new_key()
    (folder / "key").write_bytes(key)
    (folder / "pem").write_bytes(self_signed(key))
    argv = [HPCNODE, "portal", "--listen", "127.0.0.1:0"]
    argv += ["--notebook-ports", f"{PORTS[0]}-{PORTS[-1]}"]
    argv += ["--certificate", str(folder / "pem"), "--key", str(folder / "key")]
    with closing(Daemon(argv, folder / "portal.log", lab.live.env).start()) as portal:
        yield url_of(portal)
        assert portal.text().count("\n") == 1, portal.text()


@pytest.fixture
def visit_securely(lab, browser, secure_url):
    def open_page(user):
        context = browser.new_context(base_url=secure_url, ignore_https_errors=True)
        context.set_default_timeout(JUPYTER_PATIENCE_MS)
        page = context.new_page()
        page.goto(lab.live.out("portal", "link", user=user).strip())
        return page

    return open_page


def test_a_terminal_outlives_a_refused_upload_on_its_connection(lab, visit_securely):
    page = visit_securely(lab.ann)
    start(page, "Terminal")
    window = open_window(page, "Open terminal")
    type_line(window, "echo before$?", "before0")
    upload = """fetch("/api/v1/uploads", { method: "POST", body: new Uint8Array(4 << 20) })
        .then((answer) => answer.status)"""
    assert page.evaluate(upload) == 403
    type_line(window, "echo after$?", "after0")
    window.keyboard.press("Control+d")
    expect(window.get_by_role("alert")).to_contain_text("The shell has ended.")


@needs_programs("jupyter-lab")
@pytest.mark.timeout(400)
def test_notebooks_work_over_https_and_are_kept_apart(lab, visit_securely, secure_url):
    programs = Path(shutil.which("jupyter-lab")).resolve().parent

    def sign_in(user):
        page = visit_securely(user)
        return page, start(page, "Notebook", Run_first=f"PATH=$PATH:{programs}")

    (ann, job), (bob, _) = sign_in(lab.ann), sign_in(lab.bob)
    hers, his = open_window(ann, "Open notebook"), open_window(bob, "Open notebook")
    his.wait_for_url("**/lab*", wait_until="commit")
    his.goto(his.url.partition("/lab")[0] + "/api/status")  # One JupyterLab is slow enough.
    hers.locator(".jp-LauncherCard[data-category=Notebook]").first.click()
    expect(hers.get_by_text(re.compile(r"\| Idle")).first).to_be_visible(
        timeout=JUPYTER_PATIENCE_MS
    )
    hers.locator(".jp-Cell .cm-content").first.fill("import getpass; getpass.getuser(), 6 * 7")
    hers.keyboard.press("Shift+Enter")
    expect(hers.locator(".jp-OutputArea-output")).to_contain_text(f"('{lab.ann.name}', 42)")
    photograph(hers, "notebook")
    ports = {urlsplit(page.url).port for page in (hers, his)}
    assert len(ports) == 2 and ports <= set(PORTS)
    base = hers.url.partition("/lab")[0]
    check_that_only_her_pages_reach_it(base, hers, his)
    check_that_her_notebook_cannot_use_the_portal(hers, secure_url, job)

    for other in (lab.bob, None):
        with http_client(lab.url, new_key(lab.live, user=other)) as client:
            assert not client.post(f"/jobs/{job}/notebook").is_success
    kept = {"Cookie": cookie_header(hers, f"{base}/")}
    with httpx.Client(
        base_url=base, headers=kept, verify=False, trust_env=False, timeout=PATIENCE
    ) as client:
        large = {"type": "file", "format": "text", "content": "x" * (5 << 20)}
        assert client.put("/api/contents/large.txt", json=large).status_code == 201
        assert client.get("/files/large.txt").text == large["content"]

    secret = urlsplit(base).path.strip("/")
    assert hers.evaluate("(url) => fetch(url).then((r) => r.status)", f"{base}/no-page") == 404

    def said():
        return lab.live.run("job", "output", "--stream=stderr", job, user=lab.ann).stdout

    wait_until(lambda: "/.../no-page" in said(), "the log's line")
    assert secret not in said()
    assert not any(secret in str(p.info["cmdline"]) for p in psutil.process_iter(["cmdline"]))

    hers.close()
    ann.goto("/#/account")
    press(ann, "Sign out")
    status = f"{base}/api/status"
    wait_until(lambda: status_of(status, kept) != 200, "the notebook to shut with the session")


def cookie_header(page, url):
    return "; ".join(f"{each['name']}={each['value']}" for each in page.context.cookies(url))


def status_of(url, headers):
    """None if nothing listens."""
    try:
        return httpx.get(url, headers=headers, verify=False, trust_env=False).status_code
    except httpx.TransportError:
        return None


def check_that_only_her_pages_reach_it(base, hers, his):
    status, his_origin = f"{base}/api/status", f"https://{urlsplit(his.url).netloc}"
    own = {"Cookie": cookie_header(hers, status)}
    assert status_of(status, own) == 200
    assert status_of(status, {}) == 403
    assert status_of(status, {"Cookie": cookie_header(his, his.url)}) == 403
    # That is all that another port of this host is sent.
    assert status_of(status, {"Cookie": cookie_header(hers, f"{his_origin}/")}) == 403
    assert status_of(his_origin + urlsplit(status).path, own) == 403
    assert status_of(status, own | {"Origin": his_origin}) == 403
    assert status_of(status, own | {"Service-Worker": "script"}) == 403

    # A page of another port, in her own browser, which knows the address.
    stranger = hers.context.new_page()
    stranger.goto(f"{his_origin}/")
    blind = """(url) => fetch(url, { method: "POST", mode: "no-cors", credentials: "include" })
        .catch(() => {})"""
    count = "(url) => fetch(url).then((r) => r.json()).then((all) => all.length)"
    stranger.evaluate(blind, f"{base}/api/terminals")
    assert hers.evaluate(count, f"{base}/api/terminals") == 0
    opens = """(url) => new Promise((resolve) => Object.assign(new WebSocket(url),
        { onopen: () => resolve(true), onclose: () => resolve(false) }))"""
    events = f"{base.replace('https', 'wss')}/api/events/subscribe"
    assert (hers.evaluate(opens, events), stranger.evaluate(opens, events)) == (True, False)
    stranger.close()


def check_that_her_notebook_cannot_use_the_portal(hers, portal, job):
    assert hers.evaluate("[document.cookie, localStorage.getItem('hpcnode.csrf')]") == ["", None]
    read = "(url) => fetch(url, { credentials: 'include' }).then(() => 'read', () => 'refused')"
    assert hers.evaluate(read, f"{portal}/api/v1/jobs/{job}") == "refused"
    terminal = f"{portal.replace('https', 'wss')}/api/v1/jobs/{job}/terminal?csrf=KEY"
    assert hers.evaluate(TRY_SOCKET, terminal) == ""
