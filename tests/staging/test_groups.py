"""Whose groups count while a root daemon uses files for a user."""

import grp
import os
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from hpcnode.launcher.syscalls import set_thread_groups
from hpcnode.staging.folders import rights_of
from tests.support.live import wait_until
from tests.support.needs import needs_root
from tests.support.users import User, change_accounts

pytestmark = needs_root
DAEMONS_GROUP = 54321


@pytest.fixture
def member(folder):
    """A user, and a further group of theirs."""
    user, group = User(folder), f"hpct{secrets.token_hex(4)}"
    change_accounts("groupadd", "--users", user.name, group)
    yield user, grp.getgrnam(group).gr_gid
    user.remove()
    change_accounts("groupdel", group)


def folder_of_group(path, gid):
    path.mkdir()
    os.chown(path, 0, gid)
    path.chmod(0o770)
    return path


def test_exactly_the_owners_groups_count_and_only_in_that_thread(folder, member):
    user, gid = member
    owners = folder_of_group(folder / "owners", gid)
    daemons = folder_of_group(folder / "daemons", DAEMONS_GROUP)
    before = os.getgroups()

    def act():
        set_thread_groups([DAEMONS_GROUP])
        with rights_of((user.uid, user.gid)):
            (owners / "made").touch()
            with pytest.raises(PermissionError):
                os.listdir(daemons)
            assert other.submit(os.getgroups).result() == before
        return os.getgroups()

    with ThreadPoolExecutor(1) as acting, ThreadPoolExecutor(1) as other:
        other.submit(os.getgroups).result()  # A thread starts with its maker's groups.
        assert acting.submit(act).result() == [DAEMONS_GROUP]
    assert (owners / "made").stat().st_uid == user.uid


def test_files_are_staged_through_a_folder_of_a_further_group(make_cluster, folder, member):
    user, gid = member
    cluster = make_cluster()
    scratch = folder_of_group(folder / "project", gid) / "scratch"
    cluster.add_node("ash", 1, config={"scratch_dir": str(scratch)})
    with open(f"{user.home}/in", "w") as file:
        file.write("a")
    words = ("--stage-in", "in", "--stage-out", "back", "tr a b < in > back")
    cluster.out("job", "submit", "--wait", *words, user=user, cwd=user.home)
    with open(f"{user.home}/back") as file:
        assert file.read() == "b"


@pytest.mark.slow
def test_a_user_who_keeps_a_node_busy_still_loses_a_group(make_cluster, member):
    user, gid = member
    cluster = make_cluster(nodes={"ash": 1})

    def has_group():
        return str(gid) in cluster.out("job", "submit", "--wait", "id -G", user=user).split()

    assert has_group()
    change_accounts("gpasswd", "--delete", user.name, grp.getgrgid(gid).gr_name)
    wait_until(lambda: not has_group(), "the group to go", seconds=40)
