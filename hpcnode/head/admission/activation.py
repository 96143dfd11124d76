"""Asking the activation filter about a job that is about to start."""

from typing import TYPE_CHECKING

from hpcnode.head.core import activation
from hpcnode.head.core.state import AskActivation

if TYPE_CHECKING:
    from hpcnode.head.service import Head


async def ask(head: "Head", question: AskActivation) -> None:
    said = "This release cannot run activation filters."
    activation.answered(head.state, question.job, question.question, activation.FAIL, said)
    head.engine.poke()
