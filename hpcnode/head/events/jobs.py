"""What users ask of jobs."""

from collections.abc import Mapping

from hpcnode.head.state.records import JobRecord

Parents = Mapping[int, JobRecord]  # the jobs named by `after` and its like
