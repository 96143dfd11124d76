"""Real Unix accounts, made for a test and removed after it."""

import fcntl
import os
import pwd
import secrets
import subprocess
import tempfile


def change_accounts(*argv, **options):
    """The account tools give up when another test holds their lock, so take turns."""
    with open(os.path.join(tempfile.gettempdir(), "hpcnode-test-accounts.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(argv, check=True, capture_output=True, text=True, **options)


class User:
    def __init__(self, folder):
        self.name = f"hpct{secrets.token_hex(4)}"
        self.home = str(folder / self.name)
        # A random id, so that it owns nothing which an earlier test's account left.
        uid = str(100_000 + secrets.randbelow(900_000_000))
        change_accounts("useradd", "-lmU", "-u", uid, "-d", self.home, "-s", "/bin/sh", self.name)
        entry = pwd.getpwnam(self.name)
        self.uid, self.gid = entry.pw_uid, entry.pw_gid
        self.env = {"HOME": self.home, "XDG_CONFIG_HOME": f"{self.home}/.config", "USER": self.name}

    @property
    def popen(self):
        groups = os.getgrouplist(self.name, self.gid)
        return {"user": self.uid, "group": self.gid, "extra_groups": groups}

    def set_password(self, password):
        change_accounts("chpasswd", input=f"{self.name}:{password}\n")

    def remove(self):
        change_accounts("userdel", "--force", self.name)
