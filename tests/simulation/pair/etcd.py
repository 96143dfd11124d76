"""etcd as one store behind its JSON gateway, and the real client on a simulated wire."""

import json
from base64 import b64decode
from contextlib import suppress
from unittest import mock

import trio

from hpcnode.head.standby.etcd import LEASE_SECONDS, Etcd, EtcdFailure

_TIME_OUT = 1.0


class SimEtcd:
    name = "etcd"

    def __init__(self, world):
        self.world = world
        self._entries, self._revision = {}, 0
        self._leases = {}  # when each runs out
        self._down_until = 0.0
        self.term = 0  # on record

    @property
    def is_up(self):
        return self.world.now >= self._down_until

    def stop(self, seconds):
        self.world.note(f"etcd is down for {seconds} s")
        self._down_until = max(self._down_until, self.world.now + seconds)
        self._expire()
        self._leases = dict.fromkeys(self._leases, self._down_until + LEASE_SECONDS)

    def _expire(self):
        self._leases = {each: end for each, end in self._leases.items() if end > self.world.now}
        self._entries = {
            key: entry
            for key, entry in self._entries.items()
            if "lease" not in entry or entry["lease"] in self._leases
        }

    def post(self, method, body):
        if not self.is_up:
            raise EtcdFailure("no quorum")
        self._expire()
        match method:
            case "kv/range":
                return {"kvs": list(self._entries.values())}
            case "kv/put":
                self._revision += 1
                self._entries[body["key"]] = body | {"mod_revision": self._revision}
                return {}
            case "kv/txn":
                return self._transact(body)
            case "lease/grant" | "lease/keepalive":
                self._revision += 1
                lease = body.get("ID", str(self._revision))
                self._leases[lease] = self.world.now + LEASE_SECONDS
                return {"ID": lease}
        raise AssertionError(f"The simulated etcd lacks {method}.")

    def _transact(self, body):
        holds = all(
            self._entries.get(test["key"], {}).get("mod_revision", 0) == test["mod_revision"]
            for test in body["compare"]
        )
        for step in body["success" if holds else "failure"]:
            if put := step.get("request_put"):
                record = b64decode(put["value"]).decode()
                self.world.note(f"etcd records {record}")
                self.term = json.loads(record)["term"]
                self.post("kv/put", put)
        return {"succeeded": holds, "responses": [{"response_range": self.post("kv/range", {})}]}


class EtcdClient(Etcd):
    def __init__(self, machine):
        with mock.patch("ssl.create_default_context"):  # It takes as long as a whole script.
            super().__init__(machine.config.failover)
        self._machine, self._etcd = machine, machine.heads.etcd

    def _post(self, member, method, body):
        return self._etcd.post(method, body)

    async def ask(self, cluster, me, question, *rest):
        """A question that seems lost may arrive long after, and one that arrives go unanswered."""
        machine, etcd, world = self._machine, self._etcd, self._etcd.world
        network, answers = machine.heads.network, []

        def arrive():
            with suppress(EtcdFailure):
                answers.append(Etcd.ask(self, cluster, me, question, *rest))

        cut_for = max(0.0, network.cut_until(machine, etcd) - world.now)
        delay = cut_for + world.delay() + 1e-6
        if delay < _TIME_OUT or (question.write and world.chance(0.5)):
            world.later(delay, arrive)
        await trio.sleep(min(delay + network.delay(), _TIME_OUT))
        if answers and not network.is_cut(etcd, machine):
            return answers[0]
        await trio.sleep(max(0.0, _TIME_OUT - delay))
        raise EtcdFailure("timed out")
