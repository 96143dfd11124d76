"""Keeping the portal's process running, where the head's file asks for one."""

import logging
import os
import subprocess
from collections import deque

import trio

from hpcnode import installation
from hpcnode.head.runtime.service import Head
from hpcnode.model.settings.config import HeadConfig

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_STOP_SECONDS = 3.0


def _options(config: HeadConfig) -> list[str]:
    values = {
        "listen": config.portal,
        "certificate": config.portal_certificate,
        "key": config.portal_key,
        "url": config.portal_url,
        "notebook-ports": config.portal_notebook_ports,
    }
    return [f"--{name}={value}" for name, value in values.items() if value and config.portal]


class PortalProcess:
    def __init__(self, head: Head, socket: str, nursery: trio.Nursery) -> None:
        """`nursery` outlives the head's role, so that no switch-over waits for the portal's end."""
        self._head, self._socket, self._nursery = head, socket, nursery
        self._options: list[str] = []
        self._scope = trio.CancelScope()
        self._turn = trio.Lock()  # The old process must give up its port first.

    def follow_configuration(self) -> None:
        """With a certificate it starts anew at each reload, since that may have been renewed."""
        config = self._head.state.config
        if _options(config) != self._options or config.portal_certificate:
            self._scope.cancel()
            self._options, self._scope = _options(config), trio.CancelScope()
            self._head.engine.set_fault("portal", "")
            if self._options:
                self._nursery.start_soon(self._keep_running, self._options, self._scope)

    def stop(self) -> None:
        self._scope.cancel()

    async def _keep_running(self, options: list[str], scope: trio.CancelScope) -> None:
        argv = [*installation.own_command(), "portal", f"--scheduler={self._socket}", *options]
        pause = _FIRST_PAUSE
        with scope:
            async with self._turn:
                while True:
                    began = trio.current_time()
                    try:
                        reason = await self._run([*argv, "--until-eof"])
                    except OSError as error:
                        reason = f"{argv[0]} cannot be run: {error.strerror}."
                    self._head.engine.set_fault("portal", f"The portal has stopped: {reason}")
                    was_steady = trio.current_time() - began > _LONGEST_PAUSE
                    pause = _FIRST_PAUSE if was_steady else min(2 * pause, _LONGEST_PAUSE)
                    await trio.sleep(pause)

    async def _run(self, argv: list[str]) -> str:
        """Why it ended. Its input is a pipe, which closes even if the head is killed."""
        env = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
        process = await trio.lowlevel.open_process(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=env,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        said: deque[str] = deque(maxlen=2)  # an error's cause and its remedy
        unfinished = b""
        try:
            async for data in process.stdout:
                *lines, unfinished = (unfinished + data).split(b"\n")
                for line in (each.decode(errors="replace") for each in lines):
                    log.info(f"portal: {line}")
                    said.append(line.strip()[:300])
                    if line.startswith("The portal is at "):
                        said.clear()
                        self._head.engine.set_fault("portal", "")
            status = await process.wait()
            return " ".join(said) if status > 0 else "it was told to, or killed."
        finally:
            with trio.CancelScope(shield=True):
                await process.stdin.aclose()
                with trio.move_on_after(_STOP_SECONDS):
                    await process.wait()
                process.kill()
                await process.wait()
                await process.stdout.aclose()
