"""Virtual accounts, with real accounts that the tests make and remove."""

import os
import pwd
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from hpcnode.compute.accounts.cleanup import clean_account, processes_of
from hpcnode.compute.accounts.unix_accounts import check_pool
from hpcnode.model.errors import BadInput
from tests.support import images
from tests.support.live import gate, is_alive, wait_until
from tests.support.needs import needs_programs, needs_root
from tests.support.users import User

pytestmark = needs_root


@pytest.fixture(scope="module")
def hotel(pool_account, users, make_module_cluster):
    """A node with one virtual account, on which neither of the users has an account."""
    cluster = make_module_cluster()
    # A mount on the file itself would fall off whenever another test adds a user.
    passwd = cluster.folder / "etc/passwd"
    passwd.parent.mkdir()
    lines = Path("/etc/passwd").read_text().splitlines(keepends=True)
    passwd.write_text("".join(x for x in lines if x.split(":")[0] not in [u.name for u in users]))
    mount = f'mount -t overlay -o lowerdir={passwd.parent}:/etc overlay /etc && exec "$@"'
    hide = ["unshare", "--mount", "sh", "-c", mount, "-"]
    if subprocess.run([*hide, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    for user in users:
        os.makedirs(closed := f"{user.home}/closed", 0o700, exist_ok=True)
        os.chown(closed, user.uid, user.gid)
    cluster.add_node("ash", 4, config={"virtual_accounts": [pool_account.pw_name]}, prefix=hide)
    return cluster


def as_user(user):
    return {"user": user, "cwd": f"{user.home}/closed"}


def popen_as(account):
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": [], "cwd": "/"}


def test_a_guest_runs_in_the_accounts_home_and_gets_its_files_back(hotel, users, pool_account):
    user, name, home = users[0], pool_account.pw_name, pool_account.pw_dir
    command = "echo $(id -un) $USER $HOME $PWD $SHELL"
    said = hotel.out("job", "submit", "--wait", command, **as_user(user))
    assert said.split() == [name, name, home, home, "/bin/sh"]
    assert hotel.out("job", "submit", "--wait", "pwd", user=user).strip() == str(hotel.work)
    hotel.out("job", "submit", "--wait", "--stdout", "said", "id", "-un", **as_user(user))
    result = Path(user.home, "closed/said")
    assert (result.read_text(), result.owner()) == (f"{name}\n", user.name)
    assert hotel.out("job", "submit", "--wait", "id", "-un") == "root\n"


@pytest.mark.slow
@needs_programs("podman", "busybox")
def test_a_guests_container_has_the_accounts_rights_and_its_staged_files(
    hotel, users, pool_account, folder
):
    user, image = users[0], images.build_folder(folder / "image")
    terms = ("job", "submit", "--wait", "--container", image)
    hotel.out(*terms, "--stage-out", "who", "id -u >who; cat /inside >>who", **as_user(user))
    assert Path(user.home, "closed/who").read_text() == f"{pool_account.pw_uid}\nthe image\n"
    refused = hotel.run(*terms, "--mount", f"{user.home}/closed/who:/who", "true", **as_user(user))
    assert "closed/who' cannot be used on ash: Permission denied" in refused.stderr


@pytest.mark.slow
def test_one_guest_at_a_time_and_a_crash_forgets_neither_the_record_nor_the_cleanup(
    hotel, users, pool_account, folder
):
    first, second = users
    name, litter = pool_account.pw_name, f"/tmp/{pool_account.pw_name}"
    command = f"touch ~/mine {litter}; echo up; {gate(folder / 'go')}; ls ~"
    holding = hotel.submit("--shared", command, **as_user(first))
    wait_until(lambda: hotel.out("job", "output", holding))
    during = datetime.now(UTC)
    waiting = hotel.submit("--shared", f"ls -A ~; test ! -e {litter}", **as_user(second))
    assert "virtual account" in hotel.json("job", "why", waiting)["message"]

    hotel.head.kill()
    hotel.nodes["ash"].kill()
    hotel.start_head()
    hotel.nodes["ash"].start()
    [held] = [t for t in hotel.json("account", "who", name) if t["ended_at"] is None]
    assert (held["owner"], held["job_id"], held["node"]) == (first.name, holding, "ash")
    wait_until(lambda: datetime.now(UTC) > during + timedelta(seconds=1), "that second to be over")
    (folder / "go").touch()
    assert hotel.wait(waiting)["state"] == "Finished"
    assert hotel.out("job", "output", holding) == "up\nmine\n"
    assert hotel.out("job", "output", waiting) == ""
    then = hotel.json("account", "who", name, "--at", during.isoformat())
    assert {t["owner"] for t in then} == {first.name} and then[-1]["job_id"] == holding
    assert hotel.json("account", "who", "--at", "2001-01-01") == []
    assert "administrators" in hotel.run("account", "who", user=first).stderr


def test_an_account_is_cleaned_as_soon_as_it_is_given_up(hotel, users, pool_account):
    litter = Path(f"/dev/shm/{pool_account.pw_name}")
    hotel.out("job", "submit", "--wait", f"touch ~/mine {litter}", **as_user(users[1]))
    wait_until(lambda: not litter.exists(), "the clean-up")
    assert os.listdir(pool_account.pw_dir) == [] and processes_of(pool_account.pw_uid) == []


@needs_programs("crontab", "ipcmk")
def test_a_cleanup_takes_all_that_the_account_left_and_nothing_else(pool_account, hotel, folder):
    wait_until(lambda: '"guests":{}' in _ledger(hotel), "the node to finish its own clean-up")
    name, shared = pool_account.pw_name, folder / "shared"
    shared.mkdir()
    shared.chmod(0o1777)
    (shared / "roots").write_text("kept")
    places = [f"{top}/{name}" for top in ("/tmp", "/var/tmp", "/dev/shm", shared)]
    script = f"""set -e
        for place in {" ".join(places)}; do mkdir $place; ln -s {shared} $place/link; done
        mkdir -m 777 {shared}/lent; mkdir -p ~/shut/x; chmod 0 ~/shut; chmod 777 ~
        ln -s {shared}/roots ~/link
        ipcmk -M 4096 -Q -S 1; echo '0 0 1 1 * true' | crontab -
        cd ~; deep=$(printf 'd/%.0s' $(seq 1000)); mkdir -p $deep; cd -P $deep; mkdir -p $deep
    """
    env = {"HOME": pool_account.pw_dir, "PATH": "/usr/bin:/bin"}
    subprocess.run(["sh", "-c", script], check=True, env=env, **popen_as(pool_account))
    (shared / "lent/roots").write_text("kept")
    with subprocess.Popen(["sleep", "600"], **popen_as(pool_account)) as orphan:
        try:
            assert ipc_of(name) == 3
            clean_account(pool_account)
            assert not is_alive(orphan.pid)
        finally:
            orphan.kill()
    assert not any(map(os.path.lexists, places)) and ipc_of(name) == 0
    assert os.listdir(pool_account.pw_dir) == []
    assert os.stat(pool_account.pw_dir).st_mode & 0o777 == 0o700
    assert b"no crontab" in subprocess.run(["crontab", "-lu", name], capture_output=True).stderr
    assert (shared / "roots").read_text() == (shared / "lent/roots").read_text() == "kept"
    assert (shared / "lent").owner() == "root"


def test_clearing_a_folder_never_enters_what_is_mounted_in_it(hotel, folder):
    for path in ("private/a mount", "elsewhere"):
        (folder / path).mkdir(parents=True)
    for path in ("private/litter", "elsewhere/kept"):
        (folder / path).touch()
    code = "from hpcnode.compute.accounts.cleanup import remove_folder as r; r('private')"
    script = 'mount --bind elsewhere "private/a mount" && exec "$@"'
    argv = ["unshare", "--mount", "sh", "-c", script, "-", sys.executable, "-c", code]
    subprocess.run(argv, cwd=folder, capture_output=True)
    assert os.listdir(folder / "private") == ["a mount"]
    assert os.listdir(folder / "elsewhere") == ["kept"]


def _ledger(cluster):
    path = cluster.folder / "node-ash/accounts.json"
    return path.read_text() if path.exists() else '"guests":{}'


def ipc_of(name):
    listed = subprocess.run(["ipcs"], capture_output=True, text=True, check=True).stdout
    return listed.count(name[:10])


def test_a_pool_with_an_account_that_is_in_other_use_is_refused(pool_account, folder):
    check_pool([pool_account.pw_name], {})
    person = User(folder)
    try:
        check_pool([person.name], {})  # as made by hand for a pool, and never used
        Path(person.home, "thesis.tex").touch()
        with pytest.raises(BadInput, match=r"files in its home, such as 'thesis\.tex'"):
            check_pool([person.name], {})
        check_pool([person.name], {person.name: person.uid})  # It has served here before.
        person.set_password("a password")
        for name, said in [
            (person.name, "has a password"),
            ("root", "rights of root"),
            ("daemon", "system account"),
            ("nobody", "shared by the system"),
            ("hpct-absent", "no account"),
        ]:
            with pytest.raises(BadInput, match=said):
                check_pool([name], {})
    finally:
        person.remove()


@pytest.mark.slow
def test_a_node_does_not_start_with_a_persons_account_in_its_pool(hotel, folder):
    person = User(folder)
    try:
        person.set_password("a password")
        config = {"virtual_accounts": [person.name]}
        token = hotel.out("node", "token").strip()
        node = hotel.add_node("birch", config=config, token=token)
        assert node.process.wait(60) == 2 and "like a real user" in node.text()
    finally:
        person.remove()


def test_a_new_account_has_an_id_of_the_pools_range_and_no_subordinate_ids(pool_account):
    assert {pool_account.pw_uid, pool_account.pw_gid} <= set(range(60600, 61184))
    for listing in filter(Path.exists, map(Path, ("/etc/subuid", "/etc/subgid"))):
        assert pool_account.pw_name not in listing.read_text()


def test_only_root_changes_the_pool_and_only_accounts_made_for_it(hotel, users, pool_account):
    user = users[0]
    assert "Only root" in hotel.run("account", "remove", pool_account.pw_name, user=user).stderr
    for verb, said in (("create", "not a virtual account"), ("remove", "was not made by")):
        done = hotel.run("account", verb, user.name)
        assert done.returncode == 1 and said in done.stderr
    assert pwd.getpwnam(user.name) and os.listdir(user.home)
    line = hotel.out("account", "create", pool_account.pw_name, "--homes", hotel.folder)
    assert line == f'virtual_accounts = ["{pool_account.pw_name}"]\n'
