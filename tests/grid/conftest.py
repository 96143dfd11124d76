import pytest

from tests.grid.sites import site_maker


@pytest.fixture
def make_site(make_cluster, folder):
    """For a test that harms its sites, or needs its own configuration."""
    yield from site_maker(make_cluster, folder)


@pytest.fixture(scope="module")
def make_module_site(make_module_cluster, session_folder):
    yield from site_maker(make_module_cluster, session_folder)
