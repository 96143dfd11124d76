"""Limits and charges with real processes, from the manual's own configuration."""

import grp
import json
import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from tests.support.live import gate, wait_until

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs" / "sharing.md").read_text()
GROUP = grp.getgrgid(os.getegid()).gr_name


def first_block(language):
    text = re.search(rf"^```{language}\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)[1]
    return re.sub("@(vision|chemistry|students)", f"@{GROUP}", text)


def reload(cluster, text):
    (cluster.folder / "head.toml").write_text(text)
    os.kill(cluster.head.pid, signal.SIGHUP)


def test_the_manuals_cluster_limits_charges_and_reloads(make_cluster, folder):
    cluster = make_cluster({"params": {"preset": "lab"}}, nodes={"ash": 12})
    before = (cluster.folder / "head.toml").read_text().partition("[params]")[0]
    text = before + first_block("toml")
    assert len(first_block("toml").splitlines()) < 30

    def limits():
        return {row["name"]: row for row in json.loads(cluster.out("limits", "--json"))}

    reload(cluster, text)
    wait_until(limits)
    for line in first_block("sh").splitlines():
        cluster.out(*shlex.split(line)[1:])
    refused = cluster.run("job", "submit", "--cores", "9", "true")
    assert refused.returncode and "The limit students allows" in refused.stderr

    sweep = cluster.submit("--sweep", "1-20", "--project", "chem", gate(folder / "open"))
    wait_until(lambda: limits()["students"]["used"]["cores"] == 8)
    later = cluster.submit("true")
    assert "limit students" in cluster.out("job", "why", str(later))
    # A report can be half a second old, and the manual's lines have just asked for one.
    [project] = wait_until(lambda: cluster.json("usage", "--by=project"), "the sweep's charge")
    assert project["key"] == "chem" and project["core_seconds"] > 0
    groups = {row["key"] for row in cluster.json("usage", "--by=group")}
    own_groups = {grp.getgrgid(gid).gr_name for gid in (os.getegid(), *os.getgroups())}
    assert GROUP in groups and groups <= own_groups

    reload(cluster, text.replace("cores = 8", "corse = 8"))
    line = text.splitlines().index("cores = 8") + 1
    wait_until(lambda: f"line {line}" in cluster.out("cluscfg", "view"))
    cluster.head.stop()
    (cluster.folder / "head.toml").write_text(text.replace('"month"', '"year"'))
    cluster.start_head()
    used = limits()["students"]["used"]
    assert used["cores"] == 8 and used["core_hours"] > 0
    (folder / "open").touch()
    cluster.wait_for_state(sweep, "Finished")
    cluster.wait_for_state(later, "Finished")
    assert GROUP in [row["key"] for row in cluster.json("usage", "--by=group")]
