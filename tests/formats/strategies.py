"""Any valid job, built from the declarations so that a new term is covered at once."""

from datetime import UTC, datetime

from hypothesis import strategies as st
from msgspec.structs import replace

from hpcnode.model import kinds
from hpcnode.model.checks.validation import check_job, check_job_terms, check_task
from hpcnode.model.errors import BadInput
from hpcnode.model.experiments import parameters
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import terms_of

AWKWARD = " \t\r\n\x01\x7f\x85\"'<>&;,:=*%\\{}[]#aZ9é\ufffe\u2028\udcff\U0010ffff"
texts = st.text(st.sampled_from(AWKWARD), max_size=6) | st.sampled_from(["a", "b", "Default"])
counts = st.sampled_from([0, 1, 2, 7, 100, 10**9])
_sides = st.sampled_from([None, 1, 2, 16])
_durations = st.sampled_from(["0", "1ms", "1.5s", "59s", "1.1h", "90m", "3d", "2147483647s"])

_WRITTEN = {
    kinds.FLAG: st.booleans(),
    kinds.SPAN: st.tuples(_sides, _sides),
    kinds.DURATION: _durations,
    kinds.LIMIT: _durations,
    kinds.SIZE: st.sampled_from(["0", "1B", "1.5G", "24000"]),
    kinds.NAMES: st.lists(texts | st.sampled_from(["memory", "-cores"]), max_size=2),
    kinds.PATHS: st.lists(texts, max_size=2),
    kinds.LINES: st.lists(texts, max_size=2),
    kinds.JOB_IDS: st.lists(counts, max_size=2),
    kinds.TABLE: st.dictionaries(texts, texts, max_size=3),
    kinds.LICENSES: st.dictionaries(texts, counts | st.just("*"), max_size=2),
    kinds.COMMAND: texts | st.lists(texts, max_size=3),
    kinds.SWEEP: st.sampled_from(["0", "1-9", "5-50:5", "1,2,7-10,25-40:5"]),
    parameters.GRID: st.dictionaries(texts, st.just("0.10,1-3") | st.lists(texts), max_size=2),
    parameters.ROWS: st.dictionaries(texts, st.lists(texts, min_size=2, max_size=2), max_size=2),
    kinds.SIGNAL: st.just("USR2"),
    kinds.MOMENT: st.datetimes(datetime(2000, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC)),
    kinds.EXIT_CODES: st.sampled_from(["0", "0,3..5", "min..max"]),
}


def _written(kind):
    if "|" in kind.metavar:
        return st.sampled_from(kind.metavar.split("|"))
    return counts if kind.metavar == "N" else _WRITTEN.get(kind, texts)


@st.composite
def _with_terms(draw, spec, check):
    terms = terms_of(type(spec))
    common = ["cores", "nodes", "sockets", "exclusive", "runtime"]
    for name in draw(st.lists(st.sampled_from([*common, *terms]), min_size=2, max_size=10)):
        try:
            changed = replace(spec, **{name: terms[name].read(draw(_written(terms[name].kind)))})
            check(changed)
        except BadInput:
            continue
        spec = changed
    return spec


@st.composite
def jobs(draw):
    job = draw(_with_terms(JobSpec(), check_job_terms))
    for task in draw(st.lists(_with_terms(TaskSpec(command="x"), check_task), max_size=3)):
        try:
            check_job(replace(job, tasks=[*job.tasks, task]))
        except BadInput:
            continue
        job = replace(job, tasks=[*job.tasks, task])
    return job


def damaged(text, insertions):
    """`text` with a few stretches replaced by one of `insertions`."""

    def damage(edits):
        result = text
        for at, length, insertion in edits:
            result = result[:at] + insertion + result[at + length :]
        return result

    edit = st.tuples(st.integers(0, len(text)), st.integers(0, 8), st.sampled_from(insertions))
    return st.lists(edit, min_size=1, max_size=3).map(damage)
