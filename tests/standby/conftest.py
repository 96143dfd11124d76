from contextlib import ExitStack

import pytest

from tests.support.two_heads import TwoHeads


@pytest.fixture
def two_heads(make_cluster):
    with ExitStack() as stack:

        def make(config=None, *, joined=True, **options):
            heads = stack.enter_context(TwoHeads(make_cluster(config, **options)))
            return heads.make_standby() if joined else heads

        yield make
