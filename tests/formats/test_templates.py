import contextlib
import re

import msgspec
import pytest
from hypothesis import given

from hpcnode.formats.job_toml import parse_job_toml
from hpcnode.formats.templates import read_template_file, write_template_toml
from hpcnode.model.checks import templates
from hpcnode.model.checks.templates import DEFAULT, Template, allows, apply_defaults, check_limits
from hpcnode.model.checks.validation import check_job
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.specs import TaskSpec
from hpcnode.model.terms import write_terms
from hpcnode.model.units import Span
from tests.formats.strategies import damaged, jobs
from tests.support.needs import REPOSITORY

EXAMPLE = REPOSITORY / "conf" / "template.toml"
SHORT, _ = read_template_file(EXAMPLE)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("templates") / "T.toml"

    def read(text):
        path.write_text(text)
        return read_template_file(path)[0]

    return read


def admit(template, job="", task=""):
    spec = apply_defaults(template, parse_job_toml(f'{job}\n[[task]]\ncommand = "a"\n{task}'))
    check_limits(template, spec)
    check_job(spec)
    return spec


def test_the_example_survives_its_file_and_the_store(template):
    assert template(write_template_toml(SHORT)) == SHORT
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(SHORT), type=Template) == SHORT


def test_defaults_fill_only_what_is_left_out():
    job = admit(SHORT, 'project = "testing"\nruntime = "2h"')
    assert write_terms(job) == {
        "project": "testing",
        "runtime": "2h",
        "exclusive": False,
        "cores": "*-16",
        "template": "Short",
    }
    assert job.tasks == [TaskSpec(command="a", memory=1 << 30)]


def test_a_refusal_names_template_term_value_and_what_is_allowed():
    with pytest.raises(Refused) as refusal:
        admit(SHORT, 'project = "testing"\nruntime = "5h"')
    assert str(refusal.value) == (
        "The template 'Short' does not allow runtime = 5h. For runtime it allows at most 4h."
    )


@pytest.mark.parametrize(
    ("limit", "job", "bounded"),
    [
        ('runtime = {max = "1h"}', "", {"runtime": "1h"}),
        ("cores = {max = 8}", 'cores = "2-*"', {"cores": "2-8"}),
        ("cores = {min = 4}", "", {"cores": "4-*"}),
        ("nodes = {max = 2}", "", {"cores": "*", "nodes": "*-2"}),
        ("nodes = {max = 2}", "cores = 9", {"cores": 9, "nodes": "*-2"}),
        ('priority = {max = "BelowNormal"}', "", {"priority": "BelowNormal"}),
        ("exclusive = {allowed = [false]}", "", {"exclusive": False}),
        ('asked_nodes = {allowed = ["a", "b"]}', "", {"asked_nodes": ["a", "b"]}),
        ('node_groups = {required = ["g"]}', "", {"node_groups": ["g"]}),
        ("sockets = {forbidden = true}", "", {}),
    ],
)
def test_a_term_left_open_is_held_to_its_limit(template, limit, job, bounded):
    assert write_terms(admit(template(f"[limits]\n{limit}"), job)) == {**bounded, "template": "T"}


@pytest.mark.parametrize(
    ("limits", "job", "task", "complaint"),
    [
        ('limits.runtime.max = "1h"', 'runtime = "infinite"', "", "runtime = infinite"),
        ('limits.runtime.max = "1h"', "", 'runtime = "2h"', "a task with runtime = 2h"),
        ("limits.runtime.required = true", "", "", "runtime to be left out"),
        ("limits.runtime.required = true", 'runtime = "infinite"', "", "runtime to be unlimited"),
        ("limits.cores.max = 8", 'cores = "9-*"', "", "cores = '9-*'"),
        ("limits.cores.max = 8", "", "cores = 9", "a task's cores = 9"),
        ("limits.cores.max = 8", "nodes = 1", "", "only given in nodes"),
        ("limits.cores.max = 8", "", "sockets = 1", "only given in sockets"),
        ("limits.nodes.max = 1", "", 'required_nodes = "a,b"', "a task's nodes = 2"),
        ("limits.exclusive.allowed = false", "", "exclusive = true", "a task with exclusive"),
        ('limits.project.allowed = ["a"]', "", "", "project to be left out"),
        ('limits.project.allowed = ["a"]', 'project = ""', "", "project to be left out"),
        ('limits.asked_nodes.allowed = ["a"]', "asked_nodes = []", "", "asked_nodes to be left"),
        ('limits.asked_nodes.allowed = ["a"]', "", 'required_nodes = "b"', "required_nodes = b"),
        (
            'limits.node_groups.required = "g"',
            'node_groups = "g,h"\nany_node_group = true',
            "",
            "any_",
        ),
        ("limits.license.max = 2", 'license = "a:*"', "", "license = 'a:*'"),
        ('task_limits.memory.max = "1G"', "", 'cores = 2\nmemory_per_core = "1G"', "memory = 2GiB"),
        ('task_limits.memory.max = "1G"', "", "memory = 0", "memory = 0B"),
        ("task_limits.sweep.max = 1", "", 'items = ["a", "b"]', "sweep = 1-2"),
        ("task_limits.cores.max = 2", "", "nodes = 1", "only given in nodes"),
        ("task_limits.gpus.max = 0", "", "gpus = 1", "gpus = 1"),
    ],
)
def test_no_other_way_of_asking_gets_round_a_limit(template, limits, job, task, complaint):
    with pytest.raises(Refused, match=re.escape(complaint)):
        admit(template(limits), job, task)


@given(jobs())
def test_whatever_is_admitted_lies_within_the_maximums_and_stays_admitted(job):
    job = apply_defaults(SHORT, msgspec.structs.replace(job, project="testing"))
    assert apply_defaults(SHORT, job) == job
    with contextlib.suppress(Refused):
        check_limits(SHORT, job)
        assert 0 < job.runtime <= 4 * 3600 and job.cores.high <= 16 and not job.is_exclusive
        assert all(task.memory or task.memory_per_core for task in job.tasks if not task.kind)


def test_a_template_falls_back_to_default_term_by_term(template):
    default = template(
        'defaults = {runtime = "1d", project = "p"}\nlimits = {runtime.max = "2d", cores.max = 4}'
    )
    merged = templates.with_fallback(template('limits.runtime.max = "1h"'), default)
    job = admit(merged)
    assert (job.runtime, job.project, job.cores) == (3600, "p", Span(None, 4))


def test_everyone_may_submit_until_it_is_granted_and_a_denial_outranks_a_grant():
    assert allows(DEFAULT, "ann", [], "submit") and not allows(DEFAULT, "ann", [], "modify")
    assert allows(SHORT, "ann", ["students"], "submit") and not allows(SHORT, "ann", [], "submit")
    assert not allows(SHORT, "guest", ["students"], "submit")
    assert not allows(SHORT, "students", [], "submit")
    full = templates.with_access(SHORT, "bob", "full")
    assert all(allows(full, "bob", [], one) for one in ("submit", "modify", "full"))
    assert not allows(templates.with_access(full, "bob", "submit", deny=True), "bob", [], "full")


def test_removing_the_last_grant_does_not_open_a_template(template):
    closed = templates.without_access(templates.with_access(DEFAULT, "ann", "submit"), "ann")
    assert not allows(template(write_template_toml(closed)), "bob", [], "submit")


def items(*attributes):
    elements = "".join(f"<TemplateItem PropertyName={text}/>" for text in attributes)
    return f"<JobTemplate>{elements}</JobTemplate>"


def test_an_hpc_server_template_limits_each_unit_by_itself(template):
    vendor = template(
        items(
            '"MaxCores" Default="1" MinVal="1" MaxVal="8"',
            '"MaxNodes" Default="1" MinVal="1" MaxVal="2"',
            '"MinCores" Default="1" MinVal="1" MaxVal="2147483647"',
            '"AutoCalculateMax" Default="True" ValueRange=""',
            '"UnitType" Default="Core" ValueRange="Core,Node"',
            '"IsExclusive" Default="False" ValueRange="True,False"',
            '"RuntimeSeconds" Default="60" MinVal="1" MaxVal="3600" ReadOnly="True"',
            '"Priority" Default="Lowest" ValueRange="Lowest,BelowNormal"',
        )
    )
    job = admit(vendor)
    assert (job.cores, job.nodes, job.runtime, job.exclusive) == (Span(1, 8), None, 60, False)
    assert admit(vendor, "nodes = 2").cores is None
    for asked in ("nodes = 3", "sockets = 1", 'priority = "Normal"', 'runtime = "61m"'):
        with pytest.raises(Refused):
            admit(vendor, asked)
    assert template(write_template_toml(vendor)) == vendor


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[limits]\nruntim = {max = "1h"}', "line 2: 'runtim' is not a known key here. Did you"),
        ("[limits]\ncores = 4", "must be a table"),
        ("[limits]\ncores = {maximum = 4}", "Did you mean max?"),
        ("[limits]\nproject = {max = 4}", "no minimum or maximum"),
        ("[limits]\ncores = {min = 4, max = 2}", "above its max"),
        ("defaults.cores = 8\nlimits.cores.max = 4", "default cores = 8 is outside its own limit"),
        ('task_defaults.command = "a"', "cannot give a default for command"),
        ('[grant]\nsubmt = ["a"]', "Did you mean submit?"),
        (items('"MaxCors" Default="1"'), "Did you mean MaxCores?"),
        (items('"MaxCores" MaxValue="1"'), "Did you mean MaxVal?"),
        (items('"MaxCores" Default="9" MaxVal="8"'), "outside its own limit"),
        ("\n", "is empty"),
        ("<Job/>", "The root element is 'Job'"),
    ],
)
def test_a_bad_template_is_refused_with_the_cause(template, text, complaint):
    with pytest.raises(BadInput, match=re.escape(complaint)):
        template(text)


@given(text=damaged(write_template_toml(SHORT), ["", "0", '"x"', "[]", "{}", "\nmin=", "true"]))
def test_a_damaged_template_gives_a_template_or_a_clear_error(template, text):
    with contextlib.suppress(BadInput):
        read = template(text)
        assert template(write_template_toml(read)) == read


def test_xml_items_that_are_task_terms_here_reach_the_tasks(folder):
    def read(items):
        (folder / "t.xml").write_text(f'<JobTemplate Name="T">{items}</JobTemplate>')
        return read_template_file(folder / "t.xml")

    found, warnings = read(
        '<TemplateItem PropertyName="JobValidExitCodes" Default="0,3"/>'
        '<TemplateItem PropertyName="TaskExecutionFailureRetryLimit" Default="1" MaxVal="2"/>'
    )
    assert (found.task_defaults, warnings) == (TaskSpec(valid_exit_codes=[0, 3], retries=1), [])
    assert found.task_limits["retries"].max == 2
    with pytest.raises(BadInput, match="does not honour SingleNode"):
        read('<TemplateItem PropertyName="SingleNode" Default="True" ValueRange="True"/>')
