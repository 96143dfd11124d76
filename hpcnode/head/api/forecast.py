"""The request that says when a job would start, before it is submitted."""

from functools import partial

from hpcnode.head.admission import pipeline
from hpcnode.head.admission.offloading import run_check
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.views.forecast import forecast
from hpcnode.model.checks.checked import check_new
from hpcnode.protocol.portal import Forecast, ForecastJob


@handles(ForecastJob, Access.USER)
async def forecast_job(head: Head, caller: Caller, request: ForecastJob) -> Forecast:
    checked = await run_check(head, request.spec.tasks, partial(check_new, request.spec))
    job = await pipeline.admit(head, caller, checked, action=pipeline.FORECAST)
    found = forecast(head.state, caller, job.spec, request.arch)
    found.warnings = [*job.checked.warnings, *job.remarks]
    return found
