"""Harm to one cluster. Each blow heals after a while of its own, so that blows overlap."""

import contextlib
import os
import signal
import time
from collections import Counter

import psutil

_DAEMON_BLOWS = {"kill head": 3, "kill node": 4, "stop head": 1, "stop node": 2}
_OTHER_BLOWS = {"kill launcher": 2, "kill shepherd": 5, "stop launcher": 1, "stop shepherd": 2}


def descendants():
    """This process adopts orphans, so these are all that it has caused, and no others."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.info = process.name()
                found.append(process)
    return found


def send(process, number):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)


class Havoc:
    def __init__(self, cluster, proxies, random, *, everything):
        self.counts = Counter()
        self.surprises = []
        self._cluster, self._proxies, self._random = cluster, proxies, random
        self._blows = _DAEMON_BLOWS | (_OTHER_BLOWS if everything else {})
        self._cures = {}  # by victim: when, and what to do

    def strike(self):
        """False if the victim that was drawn is absent, or down already."""
        [blow] = self._random.choices(list(self._blows), self._blows.values())
        verb, kind = blow.split()
        victims = [victim for victim in self._victims(kind) if victim not in self._cures]
        if not victims:
            return False
        victim = self._random.choice(victims)
        is_daemon = kind in ("head", "node")
        if verb == "kill" and is_daemon:
            victim.kill()
            self._cure_later(victim, victim.start)
        elif verb == "kill":
            send(victim, signal.SIGKILL)
        else:
            process = psutil.Process(victim.pid) if is_daemon else victim
            send(process, signal.SIGSTOP)
            self._cure_later(victim, lambda: send(process, signal.SIGCONT))
        self.counts[blow] += 1
        return True

    def disturb_a_connection(self):
        proxy = self._random.choice(self._proxies)
        if proxy in self._cures or self._random.random() < 0.5:
            proxy.cut()
            self.counts["cut a connection"] += 1
            return
        self._random.choice([proxy.requests_flow, proxy.replies_flow]).clear()
        ends_in_a_cut = self._random.random() < 0.5

        def cure():
            if ends_in_a_cut:
                proxy.cut()
            proxy.heal()

        self._cure_later(proxy, cure)
        self.counts["block one direction"] += 1

    def tend(self, *, cure_all=False):
        for victim, (due, cure) in list(self._cures.items()):
            if cure_all or due <= time.monotonic():
                del self._cures[victim]
                cure()
        daemons = [self._cluster.head, *self._cluster.nodes.values()]
        for daemon in daemons:
            if daemon not in self._cures and daemon.process.poll() is not None:
                self.surprises.append(f"a daemon exited by itself: {daemon.text()[-600:]}")
                daemon.start()
        own = {daemon.pid for daemon in daemons}
        for child in psutil.Process().children():
            if child.pid not in own:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(child.pid, os.WNOHANG)

    def _victims(self, kind):
        if kind == "head":
            return [self._cluster.head]
        if kind == "node":
            return list(self._cluster.nodes.values())
        return [process for process in descendants() if process.info == f"hpcn-{kind}"]

    def _cure_later(self, victim, cure):
        # Now and then for long enough that the head gives a node up.
        seconds = self._random.uniform(0, 5 if self._random.random() < 0.2 else 0.8)
        self._cures[victim] = (time.monotonic() + seconds, cure)
