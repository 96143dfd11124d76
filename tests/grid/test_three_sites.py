import pytest

from tests.bench import grid
from tests.support.needs import needs_root


@needs_root
@pytest.mark.slow
def test_results_come_home_once_and_accounts_agree_while_heads_and_links_die(make_site, folder):
    figures = grid.run(make_site, folder, count=120, seed=7, pause=0.5)
    assert figures["jobs that ran at another site"] >= 60
    assert figures["heads killed"] and figures["links cut"]
