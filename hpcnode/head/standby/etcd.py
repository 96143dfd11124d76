"""The record of who leads, and the leader's lease, through etcd's JSON gateway."""

import http.client
import json
import ssl
from base64 import b64decode, b64encode
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from hpcnode.head.failover.effects import AskEtcd
from hpcnode.head.failover.events import EtcdAnswered
from hpcnode.head.failover.facts import Leadership
from hpcnode.model.errors import BadInput
from hpcnode.model.settings.failover import FailoverConfig
from hpcnode.model.text import printable

LEASE_SECONDS = 4
_ANSWER_SECONDS = 1.0
_ANSWER_BYTES = 1 << 20


class EtcdFailure(Exception):
    """The text says why no member answered as it should."""


class Mark(msgspec.Struct, frozen=True):
    """Both heads had this commit on disk. One that lacks it runs on an old copy of its disk."""

    term: int
    leader: str
    sequence: int


def _text(value: str | bytes) -> str:
    return b64encode(value.encode() if isinstance(value, str) else value).decode()


def _json(value: object) -> str:
    return _text(msgspec.json.encode(value))


class Etcd:
    """Its calls block, and only one may be under way at a time."""

    def __init__(self, config: FailoverConfig) -> None:
        self._members = list(config.etcd)  # the last one that answered is first
        self._login = None
        self._token = self._lease = ""
        self.marked = 0  # the commit of the mark in the last answer, if that is of its term
        try:
            self._context = ssl.create_default_context(cafile=config.etcd_ca or None)
            if config.etcd_cert:
                self._context.load_cert_chain(config.etcd_cert, config.etcd_key or None, "")
        except OSError as error:
            raise BadInput(
                f"etcd_ca, etcd_cert or etcd_key cannot be used: {error.strerror or error}.",
                "Name PEM files under [failover], and a key that has no password.",
            ) from None
        if config.etcd_user:
            self._login = {"name": config.etcd_user, "password": _password(config)}

    def ask(
        self, cluster: str, me: str, question: AskEtcd, mark: Mark | None = None
    ) -> EtcdAnswered:
        folder = f"/hpcnode/{cluster}/"
        record_key = folder + "leadership"
        everything = {"key": _text(folder), "range_end": _text(folder[:-1] + "0")}
        if question.write:
            read = {"request_range": everything}
            value = _json(question.write)
            unchanged = {"target": "MOD", "result": "EQUAL", "mod_revision": question.revision}
            answer = self._call(
                "kv/txn",
                compare=[{"key": _text(record_key), **unchanged}],
                success=[{"request_put": {"key": _text(record_key), "value": value}}, read],
                failure=[read],
            )
        else:
            answer = self._call("kv/range", **everything)
        try:
            found = answer["responses"][-1]["response_range"] if question.write else answer
            entries = {b64decode(entry["key"]).decode(): entry for entry in found.get("kvs", [])}
            record, revision = None, 0
            if entry := entries.get(record_key):
                record = msgspec.json.decode(b64decode(entry["value"]), type=Leadership)
                revision = int(entry["mod_revision"])
            last = Mark(0, "", 0)
            if entry := entries.get(folder + "mark"):
                last = msgspec.json.decode(b64decode(entry["value"]), type=Mark)
        except (LookupError, TypeError, ValueError):
            raise EtcdFailure(f"what it holds under {folder} cannot be read") from None
        is_current = record and (record.term, record.leader) == (last.term, last.leader)
        self.marked = last.sequence if is_current else 0
        with suppress(EtcdFailure):  # Without these nothing is unsafe.
            if question.renews_lease:
                self._renew(folder + f"alive/{me}", entries)
            if mark:
                self._call("kv/put", key=_text(folder + "mark"), value=_json(mark))
                self.marked = mark.sequence
        is_leased = record is not None and folder + f"alive/{record.leader}" in entries
        return EtcdAnswered(record, revision, is_leased, bool(answer.get("succeeded")))

    def _renew(self, key: str, entries: dict[str, Any]) -> None:
        if self._lease and entries.get(key, {}).get("lease") == self._lease:
            self._call("lease/keepalive", ID=self._lease)
        else:
            self._lease = self._call("lease/grant", TTL=LEASE_SECONDS).get("ID", "")
            self._call("kv/put", key=_text(key), lease=self._lease)

    def _call(self, method: str, **body: object) -> dict[str, Any]:
        reasons = []
        for member in list(self._members):
            try:
                if self._login and not self._token:
                    login = self._post(member, "auth/authenticate", self._login)
                    self._token = login.get("token", "")
                return self._post(member, method, body)
            except (OSError, ValueError, http.client.HTTPException, EtcdFailure) as error:
                reasons.append(f"{member}: {getattr(error, 'strerror', None) or error}")
                self._token = ""  # It may have expired, or be of one member alone.
                self._members.append(self._members.pop(0))
        raise EtcdFailure(printable("; ".join(sorted(reasons))[:600]))

    def _post(self, member: str, method: str, body: object) -> dict[str, Any]:
        url = urlsplit(member)
        connection = (
            http.client.HTTPSConnection(url.netloc, timeout=_ANSWER_SECONDS, context=self._context)
            if url.scheme == "https"
            else http.client.HTTPConnection(url.netloc, timeout=_ANSWER_SECONDS)
        )
        with closing(connection):
            headers = {"Authorization": self._token} if self._token else {}
            connection.request("POST", f"/v3/{method}", json.dumps(body), headers)
            response = connection.getresponse()
            data = response.read(_ANSWER_BYTES)
        answer = json.loads(data) if data.startswith(b"{") else None
        if answer is None or response.status != http.HTTPStatus.OK or "error" in answer:
            raise EtcdFailure(str((answer or {}).get("error", f"HTTP status {response.status}")))
        return dict(answer)


def _password(config: FailoverConfig) -> str:
    try:
        return Path(config.etcd_password_file).read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", "it is not text")
        raise BadInput(
            f"{config.etcd_password_file} cannot be read: {reason}.",
            "Name a file that holds the password of etcd_user.",
        ) from None
