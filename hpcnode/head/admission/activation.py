"""Asking the activation filter about a job that is about to start."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio
from msgspec import structs

from hpcnode.head.admission import filters
from hpcnode.head.events.activation import START, ActivationAnswered
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.effects import AskActivation
from hpcnode.head.state.entities import JobEntry, JobRun
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import planning

# How long a yes waits for the answers about jobs ahead of it, from when those were asked.
_PRECEDENCE_SECONDS = 2.0


class _Unanswered:
    """Jobs are asked about side by side, yet exit 1 must hold back all that are behind."""

    def __init__(self) -> None:
        self._asked: dict[trio.Event, tuple[tuple[int, int], float]] = {}

    @contextmanager
    def asking(self, place: tuple[int, int]) -> Iterator[None]:
        answered = trio.Event()
        self._asked[answered] = place, trio.current_time() + _PRECEDENCE_SECONDS
        try:
            yield
        finally:
            del self._asked[answered]
            answered.set()

    async def wait_for_those_ahead(self, place: tuple[int, int]) -> None:
        for answered, (other, deadline) in list(self._asked.items()):
            if other < place:
                with trio.move_on_at(deadline):
                    await answered.wait()


class _Passes:
    """The questions that one scheduling pass raises begin together, in no fixed order."""

    def __init__(self) -> None:
        self._number = 0
        self._gathering: list[int] = []

    async def place_of(self, question: int) -> tuple[int, int]:
        """The pass's number, and the question's place in it; both count from 1."""
        if not self._gathering:
            self._number += 1
        number, together = self._number, self._gathering
        together.append(question)
        await trio.lowlevel.checkpoint()
        if self._gathering is together:
            self._gathering = []
            together.sort()
        return number, together.index(question) + 1


def _resource_count(state: HeadState, job: JobEntry, run: JobRun) -> int:
    """The allocation in the job's own unit."""
    spec, placement = job.record.spec, run.allocation.held
    if spec.nodes and not spec.cores:
        return len(placement)
    if not spec.sockets:
        return sum(share.cores for share in placement.values())
    facts = {name: state.nodes.by_name[name].record.facts for name in placement}
    return sum(-(-s.cores * facts[n].sockets // facts[n].cores) for n, s in placement.items())


async def ask(head: Head, question: AskActivation) -> None:
    state, unanswered = head.state, head.part(_Unanswered)
    if not _awaiting(state, question):
        return
    place = planning.place_in_queue(state, question.job)
    answer = filters.FilterAnswer(None, "The head could not ask it.")
    with unanswered.asking(place):
        try:
            given = await _answer(head, question)
            if given.code == START:
                await unanswered.wait_for_those_ahead(place)
            answer = given
        finally:
            # With no answer at all, the job would hold its allocation for ever.
            said = answer.said.strip()
            head.engine.apply(
                ActivationAnswered(question.job, question.question, answer.code, said)
            )


def _awaiting(state: HeadState, question: AskActivation) -> JobEntry | None:
    job = state.jobs.by_id.get(question.job)
    return job if job and job.run and job.run.question == question.question else None


async def _answer(head: Head, question: AskActivation) -> filters.FilterAnswer:
    number, index = await head.part(_Passes).place_of(question.question)
    state = head.state
    job, params = _awaiting(state, question), state.params
    if job is None or job.run is None:
        return filters.FilterAnswer(None, "")
    if not params.activation_filter:
        return filters.FilterAnswer(START, "")
    count = _resource_count(state, job, job.run)
    return await filters.ask(
        head,
        filters.Question(
            params.activation_filter,
            params.activation_filter_timeout,
            "activate",
            structs.replace(job.record.spec, tasks=[task.spec for task in job.tasks]),
            job.id,
            job.record.owner,
            [str(number), str(index), str(question.backfilled).lower(), str(count)],
        ),
    )
