from types import SimpleNamespace

import pytest

from hpcnode.portal.process.preloading import LOADED_LATE
from tests.support.portal import WITH_PORTAL, http_client, new_key, portal_url

PROXY_SECRET = "what only the proxy and the head know"


@pytest.fixture(scope="session", autouse=True)
def _no_portal_loads_code_without_root(session_folder):
    """In a one-file build it could not."""
    yield
    logs = "".join(log.read_text(errors="replace") for log in session_folder.glob("*/head.log"))
    assert not [line for line in logs.splitlines() if LOADED_LATE in line]


@pytest.fixture(scope="session")
def lab(users, _make_session_cluster, session_folder):
    """A cluster with a portal, and an API client for root and for each of two users."""
    secret = session_folder / "proxy-secret"
    secret.write_text(f"{PROXY_SECRET}\n")
    proxy = {"portal_proxy_header": "X-Remote-User", "portal_proxy_secret_file": str(secret)}
    config = {**WITH_PORTAL, **proxy, "params": {"preset": "lab"}}
    cluster = _make_session_cluster(config, nodes={"ash": 4})
    url = portal_url(cluster)
    root, ann, bo = (http_client(url, new_key(cluster, user=who)) for who in (None, *users))
    with root, ann, bo:
        yield SimpleNamespace(
            cluster=cluster, url=url, root=root, ann=ann, bo=bo, proxy_secret=PROXY_SECRET
        )
