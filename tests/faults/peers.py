"""Callers of every kind for one test cluster, over real connections."""

import os
import socket
import ssl
from contextlib import contextmanager

import pytest

from hpcnode.client.channel import Channel
from hpcnode.model.errors import HpcnodeError
from hpcnode.model.resources import NodeFacts
from hpcnode.model.settings.places import parse_address
from hpcnode.protocol import node as wire
from hpcnode.security import certificates, tls
from hpcnode.security.tokens import parse_token

FACTS = NodeFacts(cores=1, memory=1 << 30, arch="none")


def ask(channel, request):
    return channel.exchange(request, "", 60).result(request.reply_type())


def refusal(channel, request, kind=HpcnodeError):
    with pytest.raises(kind) as caught:
        ask(channel, request)
    return str(caught.value)


@contextmanager
def opened(stream):
    with stream:
        yield Channel(stream, "The head")


def local(cluster, user=None):
    """The kernel notes who connects, so being that user for a moment is enough."""
    stream, me = socket.socket(socket.AF_UNIX), os.geteuid()
    os.seteuid(user.uid if user else me)
    try:
        stream.connect(cluster.socket)
    finally:
        os.seteuid(me)
    return opened(stream)


class Network:
    def __init__(self, cluster):
        self._client = cluster.connect()
        self.address = parse_address(self._client.view().address)
        with tls.probe_context().wrap_socket(
            self.plain(), server_hostname=tls.AUTHORITY_NAME
        ) as probe:
            self.authority = ssl.DER_cert_to_PEM_cert(probe.getpeercert(binary_form=True))

    def plain(self):
        stream = socket.create_connection(self.address, 60)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return stream

    def secure(self, identity=None):
        """`identity` is a key and its certificate."""
        context = tls.client_context(self.authority, identity or b"")
        return opened(context.wrap_socket(self.plain(), server_hostname=tls.HEAD_NAME))

    def join(self, name, *, approve):
        """The identity of a new node that has no daemon."""
        key = certificates.new_key()
        secret = parse_token(self._client.node_token(approve=approve), "node").secret
        with self.secure() as channel:
            joined = ask(channel, wire.Join(secret, name, certificates.public_key_of(key), FACTS))
        return key + joined.certificate
