import json
import os
import shutil
import subprocess

import pytest
import tomli_w

from tests.support.live import HPCNODE, PATIENCE
from tests.support.needs import needs_programs, needs_root

QUICK = {"params": {"heartbeat_interval": "0.2s"}}


@pytest.fixture(scope="module")
def well(make_module_cluster):
    return make_module_cluster(nodes={"ash": 1})


def files(cluster, folder, *, head=None, node=None):
    """The roles' files, with the folders that the cluster was given as options."""
    paths = []
    for role, state, settings in (("head", "head", head), ("compute", "node-ash", node)):
        if settings is not None:
            paths.append(folder / f"{role}.toml")
            paths[-1].write_text(
                tomli_w.dumps({"state_dir": str(cluster.folder / state), **settings})
            )
    return paths


def examine(cluster, *words, prefix=(), env=None):
    """For each check: its first result, and all that it says."""
    done = subprocess.run(
        [*prefix, HPCNODE, "doctor", "--json", *words],
        capture_output=True,
        text=True,
        env={**cluster.env, **(env or {})},
        timeout=PATIENCE,
    )
    assert done.stderr == ""
    findings = json.loads(done.stdout)
    assert done.returncode == any(each["result"] == "failed" for each in findings)
    assert all(each["remedy"] for each in findings if each["result"] in ("warning", "failed"))
    checks = {}
    for each in findings:
        result, said = checks.get(each["check"], (each["result"], ""))
        checks[each["check"]] = result, f"{said} {each['message']}"
    return checks


def says(checks, name, result, *phrases):
    assert checks[name][0] == result and all(p in checks[name][1] for p in phrases), checks[name]
    return True


def test_a_healthy_cluster_passes(well, folder):
    paths = files(well, folder, head={}, node={})
    checks = examine(well, *paths)
    for name in ("configuration", "head", "nodes", "certificates", "clock", "accounts"):
        assert says(checks, name, "ok")
    assert "knows its certificate" in well.out("doctor", *paths)


def test_what_a_configuration_names_must_exist(well, folder):
    head = {"admin_group": "no-such", "params": {"activation_filter": "/no/such"}}
    paths = files(well, folder, head=head, node={"virtual_accounts": ["no-such"]})
    (folder / "bad.toml").write_text("\nlisten = 'a:b:c'")
    checks = examine(well, *paths, folder / "bad.toml", "--user", "hpct-nobody")
    assert says(checks, "configuration", "failed", "activation_filter", "line 2")
    assert says(checks, "accounts", "failed", "admin_group", "virtual_accounts", "work on ash")


def test_only_an_administrator_asks_about_other_users(well, folder, users):
    (folder / "head.toml").write_text(f'state_dir = "{folder}"')
    done = well.run("doctor", folder / "head.toml", "--user", "root", user=users[0])
    assert done.returncode == 1 and "Only an administrator" in done.stdout


def test_open_and_lost_keys_are_found(well, folder):
    state = folder / "copy"
    state.mkdir()
    key = state / "head.db"
    shutil.copyfile(well.folder / "head" / key.name, key)
    key.chmod(0o644)
    paths = files(well, folder, head={"state_dir": str(state)})
    assert says(examine(well, *paths), "certificates", "failed", "Other users may read")
    key.rename(state / "authority.pem")
    assert says(examine(well, *paths), "certificates", "failed", "has lost head.db")


@needs_programs("faketime")
def test_a_node_with_no_login_finds_its_clock_wrong(well, folder):
    paths = files(well, folder, node={})
    checks = examine(well, *paths, prefix=["faketime", "-f", "-13h"], env={"HPCNODE_SCHEDULER": ""})
    assert says(checks, "head", "ok", "ash") and says(checks, "nodes", "skipped")
    assert says(checks, "clock", "warning", "behind")


@needs_root
@needs_programs("unshare")
def test_a_full_disk_and_missing_cgroups_are_found(well, folder):
    (folder / "small").mkdir()
    paths = files(well, folder, node={"scratch_dir": str(folder / "small" / "scratch")})
    mounts = f"mount -t tmpfs -o size=1m none {folder}/small; mount -t tmpfs none /sys/fs/cgroup"
    prefix = ["unshare", "--mount", "sh", "-ec", f'{mounts}; exec "$@"', "sh"]
    checks = examine(well, *paths, prefix=prefix, env={"HPCNODE_SCHEDULER": ""})
    assert says(checks, "disk", "failed", "small/scratch")
    assert says(checks, "cgroups", "warning", "No cgroup v2")


@pytest.mark.parametrize(
    ("script", "result", "said"), [("exit 127", "failed", "fails"), ("echo", "warning", "is not")]
)
def test_a_broken_or_unknown_mpi_is_found(well, folder, script, result, said):
    (folder / "mpiexec").write_text(f"#!/bin/sh\n{script}\n")
    os.chmod(folder / "mpiexec", 0o755)
    checks = examine(well, *files(well, folder, head={}), env={"PATH": str(folder)})
    assert says(checks, "mpi", result, said)


@pytest.mark.slow
def test_a_lost_node_a_removed_node_and_a_stopped_head_are_found(make_cluster, folder):
    cluster = make_cluster(dict(QUICK), nodes={"ash": 1})
    paths = files(cluster, folder, head={}, node={})
    cluster.nodes["ash"].stop()
    cluster.wait_for_node("ash", "Unreachable")
    checks = examine(cluster, *paths)
    assert says(checks, "nodes", "failed", "Unreachable: ash", "No node is Ready")
    assert "Unreachable" not in checks["head"][1]
    cluster.out("node", "remove", "ash")
    assert says(examine(cluster, *paths), "head", "failed", "ash was removed")
    cluster.head.stop()
    os.unlink(cluster.socket)
    assert says(examine(cluster, *paths), "head", "failed", "No head", "connection refused")
