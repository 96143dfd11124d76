"""Reading output as CCS users' scripts do."""

from hpcnode.model.terms import write_terms
from hpcnode.protocol import requests


def fields(text):
    """Split at every colon and space, which works only if each line has exactly one."""
    lines = [line for line in text.splitlines() if not line.startswith("    ")]
    pairs = [line.split(": ") for line in lines]
    assert all(len(label) >= 33 for label, _ in pairs)
    return {label.strip(): value for label, value in pairs}


def records(text):
    return [fields(block) for block in text.split("\n\n")]


def terms_at_head(cluster, job):
    """The terms of a job and those of each of its tasks, as a job file would have them."""
    with cluster.connect() as client:
        spec = client.connection.call(requests.ExportJob(int(job)))
    return write_terms(spec), [write_terms(task) for task in spec.tasks]
