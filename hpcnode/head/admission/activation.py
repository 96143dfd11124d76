"""Asking the activation filter about a job that is about to start."""

from typing import TYPE_CHECKING

import trio
from msgspec import structs

from hpcnode.head.admission import filters
from hpcnode.head.admission.turns import part_of
from hpcnode.head.core import activation
from hpcnode.head.core.entities import Job, Run
from hpcnode.head.core.state import AskActivation, HeadState

if TYPE_CHECKING:
    from hpcnode.head.service import Head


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


def _resource_count(state: HeadState, job: Job, run: Run) -> int:
    """The allocation in the job's own unit."""
    spec, allocation = job.record.spec, run.holding.allocation
    if spec.nodes and not spec.cores:
        return len(allocation)
    if not spec.sockets:
        return sum(share.cores for share in allocation.values())
    facts = {name: state.nodes[name].record.facts for name in allocation}
    return sum(-(-s.cores * facts[n].sockets // facts[n].cores) for n, s in allocation.items())


async def ask(head: "Head", question: AskActivation) -> None:
    answer = filters.Answer(None, "The head could not ask it.")
    try:
        answer = await _answer(head, question)
    finally:
        # With no answer at all, the job would hold its allocation for ever.
        said = answer.said.strip()
        activation.answered(head.state, question.job, question.question, answer.code, said)
        head.engine.poke()


async def _answer(head: "Head", question: AskActivation) -> filters.Answer:
    number, index = await part_of(head, _Passes).place_of(question.question)
    state = head.state
    job, params = state.jobs.get(question.job), state.params
    if job is None or job.run is None or job.run.question != question.question:
        return filters.Answer(None, "")
    if not params.activation_filter:
        return filters.Answer(activation.START, "")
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
