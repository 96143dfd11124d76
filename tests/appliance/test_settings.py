"""Options that hold over a restart, and faults that `cluscfg view` shows until they are mended."""

import os
import signal
import socket
from contextlib import closing

import pytest

from hpcnode.cli.setup.remembered import RememberedOptions
from hpcnode.model.errors import BadInput
from hpcnode.model.settings.config import ComputeConfig
from tests.faults.helpers import faults
from tests.support.live import LiveCluster, wait_until


def drop(daemon, *options):
    for option in options:
        at = daemon.argv.index(option)
        del daemon.argv[at : at + 2]


def reload(daemon, file, text):
    file.write_text(text)
    daemon.process.send_signal(signal.SIGHUP)


def until_fault(cluster, text):
    return wait_until(lambda: text in (found := faults(cluster)) and found, text)


def until_mended(cluster):
    wait_until(lambda: not faults(cluster), "the faults to clear")


@pytest.mark.slow
def test_both_roles_remember_their_options(make_cluster):
    cluster = make_cluster()
    node = cluster.add_node("ash", 5, memory="3G")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        moved = f"127.0.0.1:{probe.getsockname()[1]}"

    def restart():
        node.stop()
        cluster.head.stop()
        cluster.start_head()
        count = node.text().count("Connected")
        node.start()
        wait_until(lambda: node.text().count("Connected") > count, "the node to connect")

    drop(cluster.head, "--listen")
    cluster.head.argv += ["--listen", moved]
    node.argv += ["--head", moved]
    restart()
    drop(cluster.head, "--listen")
    drop(node, "--head", "--cores", "--memory")
    restart()
    about = cluster.json("cluscfg", "view")
    assert (about["address"], about["cores"]) == (moved, 5)
    assert f"--head {moved}" in node.text() and "--memory 3G" in node.text()
    report = cluster.run("doctor", "--state-dir", cluster.folder / "node-ash").stdout
    assert "The head answers the node ash" in report


def test_the_later_word_wins(tmp_path):
    def start(in_file, token=None, forget=False, **given):
        options = RememberedOptions(tmp_path, forget=forget)
        options.take_token(token)
        config = options.apply(ComputeConfig(**in_file), given)
        options.save()
        return config.head, config.cores

    assert start({"head": "old"}, "first", head="new", cores=3) == ("new", 3)
    assert start({"head": "old"}, "first") == ("new", 3)
    assert start({"head": "newer"}) == ("newer", 3)
    assert start({"head": "old"}) == ("old", 3)
    assert start({}, head="new") == ("new", 3)
    assert start({}, "second") == ("", 3)
    assert start({}, forget=True) == start({}) == ("", 0)
    for damaged in ("{", '{"options": {"cores": {"value": "many", "in_file": 0}}}'):
        (tmp_path / "options.json").write_text(damaged)
        with pytest.raises(BadInput, match="--forget"):
            start({})
        assert start({}, forget=True) == ("", 0)


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    cluster = make_module_cluster()
    cluster.add_node("ash")
    return cluster


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[params\n", "head.toml"),
        ("[sites.far]\ncore = 4\n", "Did you mean cores?"),
        ('metrics = "127.0.0.1:0"\n', "metrics takes effect at the next start"),
        ('admin_group = "no-such-group"\n', "there is no group"),
        ('[params]\nsubmission_filter = "/no/filter"\n', "is not a program"),
        ('[sites.iron]\nprofile = "/no/profile"\nfolder = "/no"\n', "Site iron is Unreachable"),
    ],
)
def test_a_fault_of_the_heads_file_shows_until_it_is_mended(cluster, text, said):
    sound = cluster.config_file.read_text()
    reload(cluster.head, cluster.config_file, text)
    until_fault(cluster, said)
    assert said in cluster.out("cluscfg", "view")
    reload(cluster.head, cluster.config_file, sound)
    until_mended(cluster)


def test_a_fault_of_a_nodes_file_shows_and_the_node_takes_work(cluster):
    node, file = cluster.nodes["ash"], cluster.folder / "ash.toml"
    sound = file.read_text()
    reload(node, file, "core = 1\n")
    assert "Node ash: The configuration was not reloaded" in until_fault(cluster, "cores?")
    assert cluster.wait(cluster.submit("true"))["state"] == "Finished"
    reload(node, file, sound + "gpus = 1\n")
    until_fault(cluster, "gpus takes effect at the next start")
    reload(node, file, sound + 'gpus = 1\ngroups = ["big"]\n')
    wait_until(lambda: "big" in cluster.out("node", "view", "ash"))
    until_fault(cluster, "gpus takes effect at the next start")
    reload(node, file, sound)
    until_mended(cluster)


def test_a_filter_that_fails_shows_until_it_answers_or_is_taken_away(cluster):
    program = cluster.folder / "filter"
    program.write_text("#!/bin/sh\necho private; kill -9 $$\n")
    program.chmod(0o755)
    cluster.out("cluscfg", "setparams", f"submission_filter={program}")
    assert "private" in cluster.run("job", "submit", "true").stderr
    assert "crashed with signal 9" in faults(cluster) and "private" not in faults(cluster)
    program.write_text("#!/bin/sh\nexit 7\n")
    assert cluster.run("job", "submit", "true").returncode
    assert not faults(cluster)
    cluster.out("cluscfg", "setparams", "submission_filter=", f"activation_filter={program}")
    job = cluster.submit("true")
    until_fault(cluster, "unknown exit code 7")
    cluster.out("cluscfg", "setparams", "activation_filter=")
    assert not faults(cluster)
    cluster.run("job", "cancel", job)


def test_a_failed_backup_shows_until_one_works(cluster):
    obstacle = cluster.folder / "head" / "copies"
    obstacle.write_text("a file where the head wants a folder")
    assert cluster.run("backup", cluster.folder / "backup").returncode
    assert "The last backup failed" in faults(cluster)
    obstacle.unlink()
    assert cluster.run("backup", cluster.folder / "no-folder" / "backup").returncode
    until_fault(cluster, "The last backup was broken off")
    cluster.out("backup", cluster.folder / "backup")
    until_mended(cluster)


def test_the_heads_own_node_reloads_with_it(folder, users):
    cluster, user = LiveCluster(folder / "own"), users[0]
    os.chown(cluster.folder, user.uid, user.gid)
    file = cluster.folder / "config/hpcnode/compute.toml"
    file.parent.mkdir(parents=True)
    cluster.head.argv.append("--compute")
    cluster.head.popen = user.popen
    with closing(cluster.start_head()):
        wait_until(lambda: "Connected to the head" in cluster.head.text())
        reload(cluster.head, file, "core = 1\n")
        until_fault(cluster, "compute.toml")
        reload(cluster.head, file, "")
        until_mended(cluster)
