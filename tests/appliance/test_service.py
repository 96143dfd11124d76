import json
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest
from msgspec import structs

from hpcnode.cli.main import main
from hpcnode.cli.setup import service
from hpcnode.cli.setup.service import unit_text
from hpcnode.model.errors import Refused
from hpcnode.security.tokens import parse_token
from tests.appliance.machine import Machine
from tests.support.live import HPCNODE, gate, wait_until
from tests.support.needs import needs_programs, needs_root


@pytest.fixture(scope="module")
def head(make_module_cluster):
    return make_module_cluster()


def install(head, folder, *words, **options):
    return head.json("service", "install", "--root", folder, *words, **options)


def complaints(unit, *options):
    done = subprocess.run(
        ["systemd-analyze", "verify", *options, unit],
        capture_output=True,
        text=True,
        env={"PATH": "/usr/bin:/bin", "XDG_RUNTIME_DIR": str(Path(unit).parent)},
    )
    about_ours = [line for line in done.stderr.splitlines() if "hpcnode" in line]
    return done.returncode, about_ours


@needs_root
@needs_programs("systemd-analyze")
def test_systemd_finds_no_fault_in_any_unit(head, folder):
    token = head.out("node", "token").strip()
    for words in (["head"], ["head", "--compute"], ["compute", "--join", token, "--name", "elm"]):
        unit = Path(install(head, folder, *words)["unit"])
        assert complaints(unit) == (0, [])
    unit.write_text(unit.read_text().replace("Delegate=", "Delegat="))
    assert complaints(unit)[1]


@needs_programs("systemd-analyze")
def test_another_user_gets_a_user_unit(head, users):
    user = users[0]
    written = install(head, f"{user.home}/root", "head", "--compute", user=user)
    assert written["unit"].endswith(f"{user.home}/.config/systemd/user/hpcnode-head.service")
    assert "systemctl --user enable --now hpcnode-head" in written["next"]
    assert "WantedBy=default.target" in Path(written["unit"]).read_text()
    assert complaints(written["unit"], "--user") == (0, [])


@needs_programs("systemd-analyze")
def test_a_path_stays_one_word_or_is_refused(folder):
    program = folder / "50% of it" / "hpcnode"
    program.parent.mkdir()
    program.symlink_to(HPCNODE)
    unit = folder / "hpcnode-head.service"
    unit.write_text(unit_text("head", [str(program), "head"], runs_tasks=False, systemd_version=0))
    assert complaints(unit) == (0, [])
    with pytest.raises(Refused, match="systemd cannot run"):
        unit_text("head", ["/a\nUser=b"], runs_tasks=False, systemd_version=0)


def test_the_node_joins_at_once_and_no_file_holds_the_token(head, folder):
    token = head.out("node", "token").strip()
    written = install(head, folder, "compute", "--join", token, "--name", "fir")
    assert head.json("node", "view", "fir")["state"] == "Pending"
    assert tomllib.loads(Path(written["config"]).read_text()) == {"name": "fir"}
    files = {file.name: file for file in folder.rglob("*") if file.is_file()}
    for secret in (token, parse_token(token, "node").secret):
        assert not [name for name, file in files.items() if secret in file.read_text()]
    assert files["membership.json"].stat().st_mode & 0o077 == 0
    assert install(head, folder, "compute")["node"] == "fir"


def test_a_configuration_or_a_foreign_unit_is_never_replaced(head, folder):
    written = install(head, folder, "head")
    config, unit = Path(written["config"]), Path(written["unit"])
    config.write_text('site_name = "mine"\n')
    install(head, folder, "head", "--compute")
    assert "--compute" in unit.read_text()
    clash = head.run("service", "install", "head", "--root", folder, "--state-dir", folder / "s")
    assert (clash.returncode, "Set state_dir there" in clash.stderr) == (1, True)
    unit.write_text("[Service]\n")
    assert head.run("service", "install", "head", "--root", folder).returncode == 1
    assert (config.read_text(), unit.read_text()) == ('site_name = "mine"\n', "[Service]\n")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["compute"], "has not joined"),
        (["compute", "--join", "hpc1cut"], "not a whole hpcnode token"),
        (["head", "--join", "x"], "not for the head role"),
    ],
)
def test_an_install_that_could_not_work_writes_nothing(head, folder, words, said):
    done = head.run("service", "install", "--root", folder, *words)
    assert done.returncode and said in done.stderr
    assert not list(folder.iterdir())


def test_a_head_that_is_down_is_reported_and_no_unit_is_written(head, folder, monkeypatch, capfd):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        token = parse_token(head.out("node", "token"), "node")
        token = structs.replace(token, addresses=[f"127.0.0.1:{closed.getsockname()[1]}"])
        monkeypatch.setattr(service, "_JOIN_SECONDS", 0.2)
        words = ["service", "install", "compute", "--root", str(folder), "--join", str(token)]
        assert main(words) == 3
    assert "port is open" in capfd.readouterr().err
    assert not list(folder.rglob("*.service"))


@pytest.mark.slow
@needs_root
@needs_programs("unshare", "nsenter", "ip", "setpriv")
@pytest.mark.parametrize("systemd", [252, 254])
def test_the_units_become_ready_reload_and_restart_beside_a_running_task(folder, systemd):
    with Machine(folder, bare=False) as machine:
        machine.out(f"printf {systemd} > /run/stand-in/version")
        assert "so the defaults apply" in machine.run("hpcnode config check").stderr
        assert 'grace_period = "5s"' in machine.out("hpcnode config show")
        # Nothing here waits for the head: it must be listening once it has said that it is ready.
        machine.out("""hpcnode service install head
            systemctl start hpcnode-head
            test -S /run/hpcnode/head.sock
            hpcnode service install compute --join "$(hpcnode node token --approve)"
            systemctl start hpcnode-compute""")
        machine.out(f"hpcnode job submit --no-rerunnable 'touch began; {gate('go')}; echo whole'")
        wait_until((folder / "began").exists)

        machine.out("echo 'cores = many' >> /etc/hpcnode/compute.toml")
        machine.out("systemctl reload hpcnode-compute")
        wait_until(lambda: "The old settings stay in force" in machine.log("compute"))
        machine.out("""echo 'groups = ["new"]' > /etc/hpcnode/compute.toml
            systemctl reload hpcnode-compute""")
        wait_until(lambda: json.loads(machine.out("hpcnode node list --json"))[0]["groups"])

        machine.out("systemctl stop hpcnode-compute; systemctl restart hpcnode-head")
        unit_cgroup = machine.cgroup / "hpcnode-compute"
        assert "populated 1" in (unit_cgroup / "cgroup.events").read_text()
        assert (unit_cgroup / "daemon").exists() == (systemd >= 254)
        # systemd can put a new daemon only where no controller is handed down.
        entry = unit_cgroup / "daemon" if systemd >= 254 else unit_cgroup
        assert (entry / "cgroup.subtree_control").read_text().strip() == ""
        machine.out("systemctl start hpcnode-compute; touch go; hpcnode job wait 1")
        assert machine.out("hpcnode job output 1") == "whole"
