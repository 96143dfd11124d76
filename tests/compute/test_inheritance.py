"""What a task inherits, by each way of starting one. The user guide has the table."""

import grp
import json
import os
import resource
import secrets
import shlex
import sys

import pytest

from hpcnode.model.errors import BadInput
from tests.compute.helpers import ended, run, submit
from tests.slurm.shell import Shell
from tests.support.needs import needs_programs, needs_root
from tests.support.probe import CALLER, SESSION, check_inherited, write_probe
from tests.support.users import change_accounts

# A daemon that was started carelessly. None of this may reach a task.
_DAEMON = "trap '' HUP INT QUIT PIPE USR1 TSTP; umask 0; ulimit -Sn 2000; exec 7</ \"$@\""
_BLOCKING = (
    "import os, signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2]); "
    "os.execvp(sys.argv[1], sys.argv[1:])"
)
_API = (
    "import hpcnode, sys; job = hpcnode.connect().create_job(); job.add_task(sys.argv[1]); "
    "job.submit().wait(); print(job.output().decode())"
)
_SBATCH = "sbatch -Q -W -o log"
WAYS = {
    "submit": "hpcnode job submit --wait {probe}",
    "added task": "j=$(hpcnode job new --json | {id}); hpcnode job add $j {probe} >&2; "
    "hpcnode job submit --wait --id $j",
    "python": f"{sys.executable} -c {shlex.quote(_API)} {{probe}}",
    "ccs": "hpcnode ccs job submit /stdout:log {probe} >&2; until [ -s log ]; do sleep .1; done; "
    "cat log",
    "run": "hpcnode run {probe}",
    "terminal": "hpcnode run --pty {probe}",
    "shell": "SHELL={probe} hpcnode shell",
    "clusrun": "hpcnode clusrun --nodes birch {probe}",
    "sbatch": f"{_SBATCH} --wrap {{probe}}; cat log",
    "srun": "srun {probe}",
    "srun on two nodes": "srun -N2 {probe}",
    "from a task": "hpcnode job submit --wait --shared hpcnode job submit --wait --shared {probe}",
}


@pytest.fixture(scope="module")
def pair(make_module_cluster):
    cluster = make_module_cluster()
    prefix = ("sh", "-c", _DAEMON, "sh", sys.executable, "-c", _BLOCKING)
    for name in ("ash", "birch"):
        cluster.add_node(name, 2, prefix=prefix)
    return cluster


@pytest.fixture
def shell(pair):
    return Shell.on(pair)


def reports(output):
    found = [json.loads(line[line.index("{") :]) for line in output.splitlines() if '{"' in line]
    assert found, output
    return found


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_starting_a_task_hands_down_the_same(shell, way):
    line = WAYS[way].format(probe=write_probe(shell.folder), id="grep -o '[0-9]\\+' | head -1")
    found = reports(shell.out(f"{CALLER} {SESSION} {line}"))
    assert len(found) == 1 + (way == "srun on two nodes")
    for report in found:
        check_inherited(report)
        assert report["cwd"] == str(shell.folder)


def test_ranks_get_what_the_script_has_set_and_not_the_first_nodes_own(shell):
    probe = write_probe(shell.folder)
    (shell.folder / "job.sh").write_text(f"#!/bin/bash\n{CALLER}\nexport TEMP=/gone\nsrun {probe}")
    found = reports(shell.out(f"{SESSION} {_SBATCH} -N2 job.sh; cat log"))
    assert sorted(report["env"]["HPCNODE_NODE"] for report in found) == ["ash", "birch"]
    for report in found:
        check_inherited(report)
        assert report["env"]["TEMP"] == report["env"]["HPCNODE_SCRATCH"]


def test_what_is_asked_for_stands_and_what_is_of_use_travels(shell):
    kept = {
        "TMP": str(shell.folder),
        "HOST": "x86_64-conda-linux-gnu",
        "KRB5CCNAME": "FILE:/home/ada/tickets",
    }
    asked = {"TMPDIR": "/made/later", "HOSTNAME": "mine", "DISPLAY": "desk:0"}
    exports = " ".join(f"{name}={value}" for name, value in kept.items())
    options = " ".join(f"--env {name}={value}" for name, value in asked.items())
    line = f"{SESSION} {exports} hpcnode job submit --wait {options} {write_probe(shell.folder)}"
    (report,) = reports(shell.out(line))
    assert (kept | asked).items() <= report["env"].items()
    assert "TEMP" not in report["env"]


def test_one_tasks_limits_do_not_stay_for_the_next(shell):
    show = "hpcnode job submit --wait --required-nodes ash 'ulimit -Sn; ulimit -Ss'"
    said = shell.out(f"(ulimit -Sn 40 -Ss 999; {show}); ulimit -Sn 2000 -Ss 8000; {show}")
    assert said.split() == ["40", "999", "2000", "8000"]


def test_more_ranks_start_than_the_callers_limit_has_descriptors_for(shell):
    said = shell.batch("-n1", "ulimit -Sn 48; srun -O -n20 sh -c 'ulimit -Sn; touch $$; '"
                       "'until [ $(ls | grep -c ^[0-9]) = 20 ]; do sleep .1; done'")  # fmt: skip
    assert said.split() == ["48"] * 20


def test_the_nodes_hard_limits_cap_the_callers(make_cluster):
    cluster = make_cluster()
    cluster.add_node("ash", prefix=("sh", "-c", 'ulimit -n 600; ulimit -s 9000; exec "$@"', "sh"))
    line = "ulimit -Sn 789 -Ss hard; hpcnode job submit --wait 'ulimit -Sn; ulimit -Ss'"
    assert Shell.on(cluster).out(line).split() == ["600", "9000"]


def test_a_daemons_priority_is_not_handed_down(make_cluster):
    favour = 'echo -500 > /proc/self/oom_score_adj; exec nice -n -5 "$@"'
    cluster = make_cluster()
    node = cluster.add_node("ash", prefix=("sh", "-c", favour, "sh"))
    if os.getpriority(os.PRIO_PROCESS, node.pid) >= 0:
        pytest.skip("needs the right to raise a priority")
    assert run(cluster, "nice; cat /proc/self/oom_score_adj")[1].split() == ["0", "0"]


@needs_root
@needs_programs("sg")
def test_the_group_of_sg_holds_for_a_member_and_for_that_job_only(pair, users):
    member, other = users
    group = f"hpct{secrets.token_hex(4)}"
    change_accounts("groupadd", "-g", str(100_000 + secrets.randbelow(900_000_000)), group)
    try:
        change_accounts("gpasswd", "-a", member.name, group)
        number, shell = grp.getgrnam(group).gr_gid, Shell.on(pair)
        shell.folder.chmod(0o1777)

        def as_user(user, gid, line):
            shell.prefix = ("setpriv", f"--reuid={user.uid}", f"--regid={gid}", "--init-groups")
            return shell.out(f"export HOME={user.home} XDG_CONFIG_HOME={user.home}; {line}")

        native = "hpcnode job submit --wait --required-nodes ash id -G"
        line = f"{native}; sg {group} -c '{native}'; {native}"
        primary_first, chosen_first = f"{member.gid} {number}", f"{number} {member.gid}"
        said = as_user(member, member.gid, line)
        assert said.splitlines() == [primary_first, chosen_first, primary_first]
        as_user(member, member.gid, f"sg {group} -c \"{_SBATCH} -N2 --wrap 'srun mktemp -p .'\"")
        assert [path.stat().st_gid for path in shell.folder.iterdir()] == [number] * 3
        # As one who belongs to it on the submitting machine alone.
        warning = f"group is not '{group}', since {other.name} does not belong to it on "
        assert as_user(other, number, f"{native} 2> errors").split() == [str(other.gid)]
        as_user(other, number, "sbatch -Q -W -o batch --wrap 'srun true'")
        as_user(other, number, "hpcnode run true 2> attached")
        for name in ("errors", "batch", "attached"):
            assert shell.read(name).count(warning) == 1, name
        assert "warning" not in as_user(member, number, f"{native} 2>&1")
    finally:
        change_accounts("groupdel", group)


def test_a_strict_umask_does_not_close_what_we_make_for_the_task(shell):
    probe = 'umask; stat -c %a "$HPCNODE_SCRATCH" "$HYDRA_HOST_FILE"'
    assert shell.out(f"umask 177; hpcnode job submit --wait '{probe}'") == "0177\n700\n700\n"


MOST = (128 << 10) - 1


def test_strings_as_long_as_linux_allows_run(pair):
    code = "echo $#; : ".ljust(MOST - 200, "x")
    assert run(pair, code)[1] == "0\n"
    assert run(pair, "true" + " word" * 40_000)[0].state == "Finished"
    env = {"BIG": "x" * (MOST - 4)}
    assert run(pair, ["sh", "-c", "echo ${#BIG} ${#0}", "y" * MOST], env=env)[1].split() == [
        str(MOST - 4),
        str(MOST),
    ]
    job = submit(pair, "true {item} {item};", items=["x" * (MOST - len("HPCNODE_ITEM="))])
    assert ended(job).state == "Finished"


@pytest.mark.parametrize(
    ("command", "terms", "words"),
    [
        ("echo '" + "x" * 200_000 + "'", {}, "shell command of 200,007 bytes.*131,071.*--script"),
        ("echo " + "x" * (MOST + 1), {}, "argument of 131,072 bytes"),
        (["echo", "\N{EURO SIGN}" * 50_000], {}, "argument of 150,000 bytes"),
        ("true", {"items": ["x" * 60_000, "\N{EURO SIGN}" * 50_000]}, "item of 150,000 bytes"),
        (["echo", "{item}{item}"], {"items": ["x" * 70_000]}, "argument of 140,000 bytes"),
        ("true", {"env": {"BIG": "x" * 150_000}}, "'BIG'.*131,071"),
        ("true", {"job": {"job_env": {"BIG": "x" * 150_000}}}, "'BIG'.*131,071"),
        (["true", *["x"] * 700_000], {}, "arguments and variables come to 7,0"),
    ],
    ids=["line", "word", "bytes", "item", "item twice", "variable", "job's variable", "total"],
)
def test_what_linux_would_not_pass_on_is_refused_at_submission(pair, command, terms, words):
    with pytest.raises(BadInput, match=words):
        submit(pair, command, **terms)


def test_a_programs_own_long_variable_is_refused_unless_it_stays_behind(pair, monkeypatch):
    monkeypatch.setenv("BIG", "x" * 150_000)
    for terms in ({}, {"clean_env": True, "job": {"secret": ["BIG"]}}):
        with pytest.raises(BadInput, match=r"'BIG'.*131,071"):
            submit(pair, "true", **terms)
    for terms in ({"clean_env": True}, {"unset_env": ["BIG"]}):
        assert run(pair, "true", **terms)[0].state == "Finished"


def test_the_total_follows_the_callers_stack_limit(pair):
    before = resource.getrlimit(resource.RLIMIT_STACK)
    command = ["true", *["x" * 100_000] * 12]
    assert run(pair, command)[0].state == "Finished"
    resource.setrlimit(resource.RLIMIT_STACK, (4 << 20, before[1]))
    try:
        with pytest.raises(BadInput, match="at most 1,048,576"):
            submit(pair, command)
    finally:
        resource.setrlimit(resource.RLIMIT_STACK, before)
