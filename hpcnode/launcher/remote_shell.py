"""The remote shell that `mpiexec` uses in place of ssh.

Its program is a shell script in the shepherd's folder, so it needs nothing of hpcnode's
installation. It leaves its words in a folder and names that in a FIFO. The shepherd passes the
call to the daemon, again after each restart, until the answer comes.
"""

import os
import re
from collections.abc import Callable

from hpcnode.launcher import inherited, processes, spawning
from hpcnode.launcher import protocol as p
from hpcnode.launcher.loop import Loop

PROGRAM = b"""#!/bin/sh
# Usage: rsh NODE COMMAND...  Runs a command on another node of this hpcnode task.
PATH=/usr/bin:/bin:$PATH
trap '' HUP INT QUIT USR1 USR2 ALRM XCPU
while [ "${1#-}" != "$1" ]; do shift; done
calls=${0%/*}/calls
call=$(umask 77; mktemp -d "$calls/XXXXXXXXXX") && mkfifo "$call/status" || exit 255
printf '%s\\n' "$1" > "$call/node" && shift && printf '%s ' "$@" > "$call/command" || exit 255
exec 3<> "$call/status"
echo "${call##*/} $$" > "$calls/bell"
read -r status <&3
cat "$call/stdout"
cat "$call/stderr" >&2
rm -r "$call"
exit "$status"
"""
_CALL = re.compile(rb"(\w+) (\d{1,9})")
_OF_THIS_SHELL = {b"PWD", b"OLDPWD", b"SHLVL", b"_"}


class RemoteShell:
    def __init__(
        self,
        shepherd_dir: bytes,
        env: dict[bytes, bytes],
        loop: Loop,
        send: Callable[[p.Message], None],
    ) -> None:
        self._env = env
        self._folder, self._loop, self._send = shepherd_dir + b"/calls", loop, send
        self._calls: dict[bytes, p.Message] = {}
        self._partial_line = b""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        os.chmod(self._folder, 0o700)  # whatever the task's umask
        os.mkfifo(self._folder + b"/bell", 0o600)
        self._fifo = os.open(self._folder + b"/bell", os.O_RDWR | os.O_NONBLOCK)
        loop.watch(self._fifo, self._on_calls)

    def _on_calls(self) -> None:
        try:
            *lines, self._partial_line = (self._partial_line + os.read(self._fifo, 1 << 16)).split(
                b"\n"
            )
            for found in filter(None, map(_CALL.fullmatch, lines)):
                name, pid = found[1], int(found[2])
                folder = b"%s/%s/" % (self._folder, name)
                with open(folder + b"node", "rb") as node, open(folder + b"command", "rb") as words:
                    call = (name, node.read(256).strip(), words.read(1 << 17))
                inherits = self._changes(pid), inherited.limits_of(pid), inherited.umask_of(pid)
                self._calls[name] = (p.REMOTE_SHELL, *call, *inherits)
                self._send(self._calls[name])
        except OSError:
            pass

    def _changes(self, pid: int) -> dict[bytes, bytes | None]:
        """What the task has done to its environment, as by `module load`. The rest is given
        anew on each node. It is read from memory, since it may hold secrets."""
        entries = processes.read_file(f"/proc/{pid}/environ").split(b"\0")
        now = {name: value for name, _, value in (e.partition(b"=") for e in entries) if name}
        if not now:
            return {}
        names = (now.keys() | self._env.keys()) - _OF_THIS_SHELL
        return {name: now.get(name) for name in names if now.get(name) != self._env.get(name)}

    def repeat_calls(self) -> None:
        for call in self._calls.values():
            self._send(call)

    def answer(self, name: bytes, exit_code: int, stdout: bytes, stderr: bytes) -> None:
        if not self._calls.pop(name, None):
            return
        call = b"%s/%s/" % (self._folder, name)
        try:
            try:
                spawning.write_file(call + b"stdout", stdout)
                spawning.write_file(call + b"stderr", stderr)
            finally:
                with open(os.open(call + b"status", os.O_WRONLY | os.O_NONBLOCK), "wb") as status:
                    status.write(b"%d\n" % exit_code)
        except OSError:
            pass  # The caller was killed.

    def close(self) -> None:
        self._loop.unwatch(self._fifo)
        os.close(self._fifo)
        spawning.remove_tree(self._folder)
