"""What the manager's pages have in common: they reload as the cluster changes."""

import asyncio

from textual import work
from textual.containers import Vertical
from textual.css.query import NoMatches
from textual.message import Message

from hpcnode.console.manager import actions
from hpcnode.console.manager.form import JobForm, check_size
from hpcnode.console.manager.remote import Remote
from hpcnode.model.errors import HpcnodeError, Unreachable
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Wait
from hpcnode.protocol import requests
from hpcnode.protocol.requests import Instances

_PAUSE = 1.0  # between reloads that only the cluster asked for


class Page(Vertical):
    class Spelt(Message):
        """The command line that prints what the page shows."""

        def __init__(self, page: "Page", line: str) -> None:
            super().__init__()
            self.page, self.line = page, line

    def __init__(self, remote: Remote) -> None:
        super().__init__()
        self.remote = remote
        self._stale, self._urgent = asyncio.Event(), asyncio.Event()
        self._line = self._problem = ""

    async def load(self) -> None:
        raise NotImplementedError

    def reload(self, *, at_once: bool = True) -> None:
        self._stale.set()
        if at_once:
            self._urgent.set()

    def spell(self, *words: object) -> None:
        if (line := self.remote.line(*words) if words else "") != self._line:
            self._line = line
            self.post_message(self.Spelt(self, line))

    def on_show(self) -> None:
        self._line = ""
        self.reload()

    def on_mount(self) -> None:
        self._keep_current()

    @work
    async def _keep_current(self) -> None:
        while True:
            await self._stale.wait()
            self._stale.clear()
            self._urgent.clear()
            try:
                await self.load()
                self._problem = ""
            except NoMatches:
                return  # The page was closed while it waited for the head.
            except Unreachable:
                self._stale.set()  # The title line says so.
            except HpcnodeError as error:
                if str(error) != self._problem:
                    self._problem = str(error)
                    self.notify(self._problem, severity="error")
            try:
                await asyncio.wait_for(self._urgent.wait(), _PAUSE)
            except TimeoutError:
                pass


class JobPage(Page):
    """A page on which a job, or a part of one, can be acted on."""

    def target(self) -> Instances | None:
        raise NotImplementedError

    def action_cancel(self) -> None:
        if target := self.target():
            self.app.push_screen(actions.cancel(self.remote, target))

    def action_requeue(self) -> None:
        if target := self.target():
            self.app.push_screen(actions.requeue(self.remote, target))

    def action_submit(self) -> None:
        if target := self.target():
            self.app.push_screen(actions.submit(self.remote, target.job))

    @work(exclusive=True, group="edit")
    async def action_edit(self, is_copy: bool) -> None:
        if not (target := self.target()):
            return
        try:
            if self.remote.is_operator and not is_copy:
                job = await self.remote.ask(requests.ViewJob(target.job))
                if job.owner != self.remote.user:  # Its other terms are not for an operator to see.
                    seen = JobSpec(priority=job.priority, hold=job.waits_for is Wait.HOLD or None)
                    self.app.push_screen(
                        actions.modify(self.remote, job.id, seen, as_operator=True)
                    )
                    return
            spec = await self.remote.ask(requests.ExportJob(target.job, with_tasks=is_copy))
            check_size(spec)
        except HpcnodeError as error:
            self.notify(str(error), severity="error")
            return
        if is_copy:
            self.app.push_screen(JobForm(self.remote, spec))
        else:
            self.app.push_screen(actions.modify(self.remote, target.job, spec))
