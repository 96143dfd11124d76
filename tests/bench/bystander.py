"""A second client. From one line on its input to the next it reads and writes, and times that."""

import select
import sys
import time
from itertools import count

from hpcnode.client.connection import Connection
from hpcnode.model.specs import JobSpec, Origin
from hpcnode.protocol import requests as r
from tests.bench.rig import cpu_seconds

_PAUSE_SECONDS = 0.025
head_pid = int(sys.argv[2])

with Connection(sys.argv[1], reply_seconds=300) as head:
    job = head.call(r.CreateJob(JobSpec(), Origin(), submit=False)).job.id
    while sys.stdin.readline():
        print(flush=True)
        longest = busiest = 0.0
        for turn in count():
            if select.select([sys.stdin], [], [], _PAUSE_SECONDS)[0]:
                break
            change = r.ModifyJob(job, JobSpec(progress=turn % 100))
            began, used = time.monotonic(), cpu_seconds(head_pid)
            head.call(r.ListJobs(ids=[job]) if turn % 2 else change)
            longest = max(longest, time.monotonic() - began)
            busiest = max(busiest, cpu_seconds(head_pid) - used)
        sys.stdin.readline()
        print(longest, busiest, flush=True)
