"""Real sites for tests: a head, nodes, and pools of virtual accounts."""

import json
import secrets
from contextlib import ExitStack

from hpcnode.protocol import requests
from hpcnode.protocol import sites as wire
from tests.support.live import HPCNODE, wait_until
from tests.support.users import change_accounts


def make_pool(stack, folder, count):
    names = [f"hpct{secrets.token_hex(4)}" for _ in range(count)]
    if names:
        change_accounts(HPCNODE, "account", "create", "--homes", str(folder / "homes"), *names)
        stack.callback(change_accounts, HPCNODE, "account", "remove", *names)
    return names


def site_maker(make_cluster, folder, node_prefix=()):
    """`make(name, nodes)` starts a site whose nodes have `accounts` virtual accounts each."""
    with ExitStack() as pools, ExitStack() as sites:

        def make(name, nodes=None, *, config=None, accounts=2, **options):
            site = make_cluster({"site_name": name, **(config or {})}, **options)
            site.name, site.pools = name, {}
            sites.callback(site.close)
            for node, cores in (nodes or {}).items():
                pool = site.pools[node] = make_pool(pools, folder, accounts)
                site.add_node(node, cores, config={"virtual_accounts": pool}, prefix=node_prefix)
            return site

        yield make


def call(site, request):
    with site.connect() as cluster:
        return cluster.connection.call(request)


def start(site, command, /, **terms):
    with site.connect() as cluster:
        job = cluster.create_job(**terms)
        job.add_task(command)
        job.submit()
        return job.id


def view(site, job):
    return call(site, requests.ViewJob(job))


def until(site, job, state):
    return wait_until(lambda: (v := view(site, job)).state == state and v, f"{job} to be {state}")


def view_of(site, other):
    return next((view for view in call(site, wire.ListSites()) if view.name == other), None)


def wait_for_site(site, other, state="Ready"):
    def has_state():
        view = view_of(site, other)
        return view and view.state == state and view

    return wait_until(has_state, f"site {other} to be {state}")


def link(dialling, listening):
    call(dialling, wire.AddSite(call(listening, wire.MakeSiteToken())))
    wait_for_site(dialling, listening.name)
    wait_for_site(listening, dialling.name)


def usage(site, *words):
    return {row["key"]: row for row in json.loads(site.out("usage", "--json", *words))}
