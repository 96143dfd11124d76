"""An administrator's filters, without the processes. They are fickle while the faults last."""

from unittest import mock

import trio
from msgspec import structs

from hpcnode.head.admission import filters


def simulated_filters(world):
    async def ask(head, question):
        await trio.sleep(world.delay())
        if not world.is_faulty:
            return filters.FilterAnswer(0, "")
        if question.is_activation:
            code = world.random.choice((0, 0, 0, 0, 1, 2, 3, 4, None))
            world.note(f"activation filter says {code} of job {question.job_id}", question.job_id)
            return filters.FilterAnswer(code, "")
        code = world.random.choice((0, 0, 0, filters.REWRITTEN, filters.REWRITTEN, 2, None))
        if code != filters.REWRITTEN:
            return filters.FilterAnswer(code, "")
        terms = structs.replace(question.spec, project=world.random.choice("pqr"))
        return filters.FilterAnswer(code, "", terms)

    return mock.patch.object(filters, "ask", ask)
