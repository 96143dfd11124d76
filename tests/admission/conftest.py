import itertools
import secrets
from contextlib import suppress
from pathlib import Path

import pytest

import hpcnode
from hpcnode.client import remote
from hpcnode.formats.templates import read_template_file
from hpcnode.model.errors import Refused
from hpcnode.protocol.admission import DeleteTemplate, ListTemplates, PutTemplate
from tests.support.live import LiveCluster
from tests.support.users import User

_numbers = itertools.count()


class Bench:
    """A cluster whose filters, templates and jobs are put back after each test."""

    def __init__(self, live):
        self.live, self.api = live, live.connect()
        self.call = self.api.connection.call

    def path(self, name):
        return Path(self.live.work, f"{name}{next(_numbers)}")

    def filter(self, code, kind="submission", shell="/bin/sh", **params):
        program = self.path("filter")
        program.write_text(f"#!{shell}\n{code}\n")
        program.chmod(0o755)
        self.api.set_params(**{f"{kind}_filter": str(program)}, **params)
        return program

    def template(self, text):
        file = self.path("template")
        file.write_text(text)
        return self.call(PutTemplate(read_template_file(file)[0])).template

    def submit(self, command="true", task=None, **terms):
        job = self.api.create_job(**{"exclusive": False, **terms})
        job.add_task(command, workdir=str(self.live.work), **(task or {}))
        return job.submit()

    def reset(self):
        for job in self.api.jobs():
            if not job.state.has_ended:
                with suppress(Refused):  # It may have ended meanwhile.
                    self.api.job(job.id).cancel(force=True)
                self.api.job(job.id).wait()
        changed = [name for name in self.api.params() if "filter" in name or "hold" in name]
        self.api.set_params(**dict.fromkeys([*changed, "activation_retry", "login_lifetime"], ""))
        for template in self.call(ListTemplates())[1:]:
            self.call(DeleteTemplate(template.name))
        if self.call(ListTemplates())[0].limits:
            self.template('name = "Default"')


@pytest.fixture(scope="package")
def _bench(session_folder):
    live = LiveCluster(session_folder / "admission", {"licenses": {"abaqus": 100}})
    try:
        live.start_head().add_node("ash", 8)
        bench = Bench(live)
        with bench.api:
            yield bench
    finally:
        live.close()


@pytest.fixture
def bench(_bench):
    yield _bench
    _bench.reset()


class Workstation:
    """Another machine's view: no socket, and a cache of logins that this process shares."""

    def __init__(self, bench, config):
        self.bench, self.live, self.about = bench, bench.live, bench.api.view()
        self.address = self.about.address
        self.env = {"XDG_CONFIG_HOME": str(config), "HPCNODE_SCHEDULER": ""}
        for name in ("run", "out", "json"):
            setattr(self, name, self._from_here(getattr(self.live, name)))

    def _from_here(self, run):
        return lambda *words, env=None, **more: run(*words, env=self.env | (env or {}), **more)

    def pin(self):
        remote.pin(remote.fetch_authority([self.address], None))
        return self.address

    def connect(self, user):
        remote.log_in(self.pin(), user.name, user.password, remember=True)
        return hpcnode.connect(self.address)


@pytest.fixture
def workstation(bench, folder, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    return Workstation(bench, folder / "config")


@pytest.fixture
def ada(users, folder):
    """An account with a password, which a test may spoil."""
    user = User(folder)
    try:
        user.password = f"pä ss{secrets.token_hex(8)}"
        user.set_password(user.password)
        yield user
    finally:
        user.remove()
