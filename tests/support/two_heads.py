"""A live cluster's head and a standby, each with its own folder and socket."""

import json
import shutil
from contextlib import suppress

from hpcnode.client.connection import Connection
from hpcnode.model.errors import Unreachable
from hpcnode.protocol.admin.standby import ListHeads
from tests.support.live import HPCNODE, Daemon, wait_until


class Head(Daemon):
    def _option(self, name):
        return self.argv[self.argv.index(name) + 1]

    @property
    def socket(self):
        return self._option("--socket")

    @property
    def state_dir(self):
        return self._option("--state-dir")


class TwoHeads:
    """`cluster.run` goes to the socket of the head that is `active`."""

    def __init__(self, cluster, *, prefix=(), listen="127.0.0.1:0"):
        self.cluster, folder, first = cluster, cluster.folder, cluster.head
        self.active = cluster.head = Head(first.argv, first.log, first.env)
        self.active.process = first.process
        argv = [*prefix, HPCNODE, "head", "--config", str(cluster.config_file), "--listen", listen]
        argv += ["--state-dir", str(folder / "second"), "--socket", str(folder / "second.sock")]
        self.standby = Head(argv, folder / "second.log", cluster.env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """The cluster closes the active one."""
        if self.standby.process:
            self.standby.close()
            assert "Traceback" not in self.standby.text(), self.standby.text()

    def make_standby(self):
        """With an empty disk."""
        standby = self.standby
        shutil.rmtree(standby.state_dir, ignore_errors=True)
        if "--standby" in standby.argv:
            del standby.argv[-2:]
        standby.argv += ["--standby", self.cluster.out("standby", "token").strip()]
        standby.start()
        self.wait_until_in_step()
        return self

    def listed(self):
        """As the active head sees them; none if it does not answer."""
        return json.loads(self.cluster.run("standby", "list", "--json").stdout or "[]")

    def wait_until_in_step(self):
        def is_in_step():
            assert self.standby.process.poll() is None, self.standby.text()
            with suppress(Unreachable), Connection(self.cluster.socket) as active:
                listed = active.call(ListHeads(), patience=1)
                return any(head.role == "standby" and head.in_step for head in listed)

        wait_until(is_in_step, "the standby to be in step")

    def swap(self):
        """The standby is taking over."""
        self.active, self.standby = self.standby, self.active
        cluster = self.cluster
        cluster.head, cluster.socket = self.active, self.active.socket
        cluster.env["HPCNODE_SCHEDULER"] = self.active.socket

    def promote(self, *options):
        self.swap()
        return self.cluster.out("standby", "promote", *options)
