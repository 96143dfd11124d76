"""The remote shell that `mpiexec` uses in place of ssh.

Its program is a shell script in the shepherd's folder, so it needs nothing of hpcnode's
installation. It leaves its words in a folder and names that in a FIFO. The shepherd passes the
call to the daemon, again after each restart, until the answer comes.
"""

import os
import re
from collections.abc import Callable

from hpcnode.launcher import protocol as p
from hpcnode.launcher import spawning
from hpcnode.launcher.loop import Loop

PROGRAM = b"""#!/bin/sh
# Usage: rsh NODE COMMAND...  Runs a command on another node of this hpcnode task.
PATH=/usr/bin:/bin:$PATH
while [ "${1#-}" != "$1" ]; do shift; done
calls=${0%/*}/calls
call=$(mktemp -d "$calls/XXXXXXXXXX") && mkfifo "$call/status" || exit 255
printf '%s\\n' "$1" > "$call/node" && shift && printf '%s ' "$@" > "$call/command" || exit 255
exec 3<> "$call/status"
echo "${call##*/}" > "$calls/bell"
read -r status <&3
cat "$call/stdout"
cat "$call/stderr" >&2
rm -r "$call"
exit "$status"
"""


class RemoteShell:
    def __init__(self, home: bytes, loop: Loop, tell: Callable[[p.Message], None]) -> None:
        self._folder, self._loop, self._tell = home + b"/calls", loop, tell
        self._calls: dict[bytes, p.Message] = {}
        self._heard = b""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        os.mkfifo(self._folder + b"/bell", 0o600)
        self._bell = os.open(self._folder + b"/bell", os.O_RDWR | os.O_NONBLOCK)
        loop.watch(self._bell, self._on_bell)

    def _on_bell(self) -> None:
        try:
            *names, self._heard = (self._heard + os.read(self._bell, 1 << 16)).split(b"\n")
            for name in filter(re.compile(rb"\w+").fullmatch, names):
                folder = b"%s/%s/" % (self._folder, name)
                with open(folder + b"node", "rb") as node, open(folder + b"command", "rb") as words:
                    call = (p.REMOTE_SHELL, name, node.read(256).strip(), words.read(1 << 17))
                self._calls[name] = call
                self._tell(call)
        except OSError:
            pass

    def repeat_calls(self) -> None:
        for call in self._calls.values():
            self._tell(call)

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
        self._loop.unwatch(self._bell)
        os.close(self._bell)
        spawning.remove_tree(self._folder)
