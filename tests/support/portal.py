"""The portal of a live cluster, and HTTP clients of it."""

import json
from contextlib import contextmanager

import httpx

from tests.support.live import PATIENCE

WITH_PORTAL = {"portal": "127.0.0.1:0"}


def portal_url(cluster):
    return cluster.out("portal", "link").partition("/sign-in/")[0]


def http_client(url, key=None, **options):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx.Client(
        base_url=f"{url}/api/v1", headers=headers, timeout=PATIENCE, trust_env=False, **options
    )


def new_key(cluster, *options, user=None):
    return cluster.out("apikey", "create", *options, user=user).strip()


def answer(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def refusal(response, status):
    """Its cause."""
    error = answer(response, status)
    assert set(error) == {"code", "cause", "remedy"}
    return error["cause"]


def all_pages(client, path, **params):
    pages = [client.get(path, params=params)]
    while "next" in pages[-1].links:
        pages.append(client.get(pages[-1].links["next"]["url"]))
    return [answer(page) for page in pages]


@contextmanager
def events(client, path="/events", after=None, **params):
    """Each server-sent event as its name, id and data. One that only gives an id has no name."""
    headers = {} if after is None else {"Last-Event-ID": str(after)}

    def parse(lines):
        fields = {}
        for line in lines:
            name, _, value = line.partition(": ")
            if name:
                fields[name] = value
            elif fields and not line:
                yield fields.get("event"), fields.get("id"), json.loads(fields.get("data", "null"))
                fields = {}

    with client.stream("GET", path, params=params, headers=headers) as response:
        assert response.status_code == 200, response.read()
        yield parse(response.iter_lines())
