"""Real etcd members on loopback."""

import json
import socket
import urllib.request
from base64 import b64decode
from contextlib import ExitStack, suppress

from tests.support.live import Daemon, wait_until


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class Etcd:
    def __init__(self, folder, size=1, *, options=(), context=None):
        """With a `context` for its callers it speaks TLS, as `options` must then tell it to."""
        ports, scheme = _free_ports(2 * size), "https" if context else "http"
        self.urls = [f"{scheme}://127.0.0.1:{port}" for port in ports[:size]]
        peers = [f"http://127.0.0.1:{port}" for port in ports[size:]]
        everyone = ",".join(f"m{number}={url}" for number, url in enumerate(peers))
        self.members = []
        for number, (url, peer) in enumerate(zip(self.urls, peers, strict=True)):
            argv = ["etcd", "--name", f"m{number}", "--data-dir", str(folder / f"etcd{number}")]
            argv += ["--listen-client-urls", url, "--advertise-client-urls", url]
            argv += ["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]
            argv += ["--initial-cluster", everyone, *options]
            env = {"PATH": "/usr/local/bin:/usr/bin"}
            self.members.append(Daemon(argv, folder / f"etcd{number}.log", env))
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )

    def __enter__(self):
        def answers():
            with suppress(OSError):
                return self.call("kv/range", key="AA==")

        for member in self.members:
            member.start()
        try:
            wait_until(answers, "etcd to answer")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for member in self.members:
            member.kill()

    def key_ending(self, ending):
        """The first such key, as `call` takes it."""
        stored = self.call("kv/range", key="AA==", range_end="AA==").get("kvs", [])
        keys = (entry["key"] for entry in stored)
        return next((key for key in keys if b64decode(key).decode().endswith(ending)), None)

    def call(self, method, **body):
        with self._opener.open(
            f"{self.urls[0]}/v3/{method}", json.dumps(body).encode(), 5
        ) as reply:
            return json.load(reply)
