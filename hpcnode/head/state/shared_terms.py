"""One copy of the terms for all the jobs that have the same, as those of a long queue often do."""

from functools import lru_cache

from msgspec import msgpack

from hpcnode.model.specs import JobSpec

_MOST_BYTES = 1024  # so that the cache stays small


def shared_terms(terms: JobSpec) -> JobSpec:
    """A record's terms are replaced, and never changed in place."""
    data = msgpack.encode(terms)
    return _decoded(data) if len(data) <= _MOST_BYTES else terms


@lru_cache(maxsize=1024)
def _decoded(data: bytes) -> JobSpec:
    return msgpack.decode(data, type=JobSpec)
