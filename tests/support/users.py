"""Real Unix accounts, made for a test and removed after it."""

import fcntl
import os
import pwd
import secrets
import subprocess
import tempfile
from contextlib import contextmanager


@contextmanager
def accounts_lock():
    """The account tools give up when another test holds their lock, so take turns."""
    with open(os.path.join(tempfile.gettempdir(), "hpcnode-test-accounts.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def change_accounts(*argv, **options):
    with accounts_lock():
        subprocess.run(argv, check=True, capture_output=True, text=True, **options)


class User:
    def __init__(self, folder, pattern="{}"):
        plain = f"hpct{secrets.token_hex(4)}"
        self.name = pattern.format(plain)
        self.home = str(folder / plain)
        # A random id, so that it owns nothing which an earlier test's account left.
        uid = str(100_000 + secrets.randbelow(900_000_000))
        change_accounts("useradd", "-lmU", "-u", uid, "-d", self.home, "-s", "/bin/sh", plain)
        if self.name != plain:
            self._rename(plain, self.name)
        self._plain = plain
        entry = pwd.getpwnam(self.name)
        self.uid, self.gid = entry.pw_uid, entry.pw_gid
        self.env = {"HOME": self.home, "XDG_CONFIG_HOME": f"{self.home}/.config", "USER": self.name}

    @staticmethod
    def _rename(old, new):
        """The account tools refuse names that directories give. The user's group is renamed too."""
        old, new = (name.replace("\\", "\\\\") for name in (old, new))
        change_accounts(
            "sed", "-i", f"s/^{old}:/{new}:/", "/etc/passwd", "/etc/shadow", "/etc/group"
        )

    @property
    def popen(self):
        groups = os.getgrouplist(self.name, self.gid)
        return {"user": self.uid, "group": self.gid, "extra_groups": groups}

    def set_password(self, password):
        change_accounts("chpasswd", input=f"{self.name}:{password}\n")

    def remove(self):
        if self.name != self._plain:
            self._rename(self.name, self._plain)
        change_accounts("userdel", "--force", self._plain)
