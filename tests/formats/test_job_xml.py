import contextlib
import re
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest
from hypothesis import given
from msgspec.structs import replace

from hpcnode.formats.job_toml import parse_job_toml
from hpcnode.formats.job_xml import Generation, parse_job_xml, write_job_xml
from hpcnode.formats.job_xml.attributes import NAMESPACES
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.terms import given_terms
from hpcnode.model.units import Span
from tests.formats.strategies import damaged, jobs

R2 = f"{{{NAMESPACES[Generation.R2]}}}"
NATIVE = parse_job_toml("""
name = "a\\u0001b"
runtime = "1.5s"
extended = { padded = " x ", plain = "y" }
[[task]]
command = ["mv", "a b", ""]
cores = 2
sweep = "1-3,9"
gpus = 1
""")


def read(attributes="", task='CommandLine="a"', inside=""):
    return parse_job_xml(f"<Job {attributes}>{inside}<Tasks><Task {task}/></Tasks></Job>".encode())


@given(jobs())
def test_every_job_reads_back_equal_in_every_generation_and_after_another_parser(job):
    for generation in Generation:
        text = write_job_xml(job, job_id=7, owner="ann", generation=generation)
        assert parse_job_xml(text.encode())[0] == job
        assert parse_job_xml(ElementTree.tostring(ElementTree.fromstring(text)))[0] == job


def test_every_mix_of_sizes_reads_back_equal():
    spans = [None, Span(None, None), Span(None, 2), Span(2, None), Span(2, 4)]
    mixes = [{"cores": cores, "nodes": nodes} for cores in spans for nodes in spans]
    mixes += [{"sockets": span} for span in spans]
    for generation in Generation:
        for sizes in mixes:
            for job in (
                JobSpec(**sizes, tasks=[TaskSpec(command="a", **mix) for mix in mixes[::7]]),
                JobSpec(tasks=[TaskSpec(command="a", **sizes)]),
            ):
                assert parse_job_xml(write_job_xml(job, generation=generation).encode())[0] == job


def test_a_filter_finds_the_vendors_attributes_though_the_job_left_them_out():
    root = ElementTree.fromstring(write_job_xml(NATIVE, job_id=7, owner="ann"))
    names = ["Id", "UserName", "UnitType", "JobTemplate", "SoftwareLicense", "MinCores", "MaxCores"]
    assert root.tag == f"{R2}Job"
    assert list(map(root.get, names)) == ["7", "ann", "Core", "Default", "", "2", "8"]
    assert root.find(f"{R2}Tasks/{R2}Task").get("CommandLine") == "mv 'a b' ''"


def test_a_2003_filter_finds_its_own_names():
    root = ElementTree.fromstring(write_job_xml(NATIVE, owner="ann", generation="2003"))
    assert root.tag == "{http://www.microsoft.com/ComputeCluster/}Job"
    names = ["SubmittedBy", "Runtime", "MaximumNumberOfProcessors"]
    assert list(map(root.get, names)) == ["ann", "00:00:01", "8"]


@pytest.mark.parametrize(
    ("edit", "changes"),
    [
        ({"Name": "new"}, {"name": "new"}),
        ({"RuntimeSeconds": "60"}, {"runtime": 60}),
        ({"runtimeseconds": "0"}, {"runtime": None}),
        ({"IsExclusive": "false"}, {"exclusive": False}),
        ({"JobTemplate": "Short", "Project": "p"}, {"template": "Short", "project": "p"}),
        ({"ExpandedPriority": "0"}, {"priority": "Lowest"}),
        ({"MaxCores": "4"}, {"cores": Span(None, 4)}),
        ({"AutoCalculateMax": "false"}, {"cores": Span(None, 8)}),
        ({"UnitType": "Node", "MinNodes": "2", "MaxNodes": "3"}, {"nodes": Span(2, 3)}),
        ({"SoftwareLicense": "a:2,b:*"}, {"license": {"a": 2, "b": 0}}),
        ({"Owner": "root", "UserName": "root"}, {}),
    ],
)
def test_a_filters_edit_takes_effect_and_changes_nothing_else(edit, changes):
    root = ElementTree.fromstring(write_job_xml(NATIVE))
    root.attrib.update(edit)
    assert parse_job_xml(ElementTree.tostring(root)) == (replace(NATIVE, **changes), [])


def test_terms_that_a_filter_appends_with_no_namespace_join_the_others():
    added = '<ExtendedTerms xmlns=""><Term><Name>n</Name><Value>1</Value></Term></ExtendedTerms>'
    job, _ = parse_job_xml(write_job_xml(NATIVE).replace("</Job>", added + "</Job>").encode())
    assert job.extended == {"padded": " x ", "plain": "y", "n": "1"}


@pytest.mark.parametrize(
    ("namespace", "is_exclusive"),
    [("", False), *((name, g is Generation.CCS_2003) for g, name in NAMESPACES.items())],
)
def test_a_foreign_job_keeps_its_generations_meaning(namespace, is_exclusive):
    task = TaskSpec(command="a", style="ccs")
    job, warnings = read(f'xmlns="{namespace}"')
    assert (job.exclusive, job.fail_dependent_tasks) == (None, None), "a template may fill them"
    job = job.with_its_defaults()
    assert (job.is_exclusive, job.fail_dependent_tasks) == (is_exclusive, False)
    assert (job.tasks, warnings) == ([task], [])


@pytest.mark.parametrize(
    ("attributes", "terms"),
    [
        ('Runtime="01:02:03"', {"runtime": 93780}),
        ('RUNTIMESECONDS="90"', {"runtime": 90}),
        ('RuntimeSeconds="0"', {}),
        ('MinimumNumberOfProcessors="2" MaximumNumberOfProcessors="4"', {"cores": Span(2, 4)}),
        ('MinCores="2"', {"cores": Span(2, None)}),
        ('MinCores="9" MaxCores="1" AutoCalculateMax="TRUE"', {"cores": Span(9, None)}),
        ('UnitType="Socket" MinCores="1" MinSockets="2" MaxSockets="2"', {"sockets": Span(2, 2)}),
        ('MaxCores="4" SingleNode="1"', {"cores": Span(None, 4), "nodes": Span(1, 1)}),
        ('AskedNodes="a;b, c"', {"asked_nodes": ["a", "b", "c"]}),
        ('ExpandedPriority="0" Priority="highest"', {"priority": "Highest"}),
        ('Priority="Highest" ExpandedPriority="2500"', {"priority": "Normal"}),
        ('Priority="AboveNormal-499"', {"priority": "AboveNormal"}),
        ('MinMemory="1024" MaxMemory="2147483647"', {"node_memory": Span(1024, None)}),
        ('NodeGroupOp="Union" ParentJobIds="3,4"', {"any_node_group": True, "after": [3, 4]}),
        ('HoldUntil="1/31/2090 6:00:00 PM"', {"hold_until": datetime(2090, 1, 31, 18, tzinfo=UTC)}),
        ('Id="x" State="Finished" SubmitTime="whenever" Progress="100"', {}),
    ],
)
def test_job_attributes_become_terms(attributes, terms):
    job, _ = read(attributes)
    assert given_terms(job) == {"defaults": "ccs2008", **terms}


@pytest.mark.parametrize(
    ("attributes", "terms"),
    [
        (
            'Stdout="o" StdErrFilePath="e" IsRerunnable="0"',
            {"stdout": "o", "stderr": "e", "rerunnable": False},
        ),
        (
            'IsParametric="true" StartValue="0" EndValue="9" IncrementValue="3"',
            {"sweep": parse_sweep("0-9:3")},
        ),
        ('Type="Basic" StartValue="0" EndValue="0" IncrementValue="1"', {}),
        ('Type="NodePrep" MinCores="1" MaxCores="1"', {"kind": "node_prep"}),
        ('MinNodes="2" UnitType="Core"', {"nodes": Span(2, 2)}),
        ('DependsOn="x,y"', {"depend": ["x", "y"]}),
    ],
)
def test_task_attributes_become_terms(attributes, terms):
    job, _ = read(task=f'CommandLine="a" {attributes}')
    assert given_terms(job.tasks[0]) == {"command": "a", "style": "ccs", **terms}


def test_the_jobs_exit_codes_serve_tasks_that_have_none():
    assert read('JobValidExitCodes="0,3"')[0].tasks[0].valid_exit_codes == [0, 3]
    job, _ = read('JobValidExitCodes="0,3"', 'CommandLine="a" TaskValidExitCodes="1"')
    assert job.tasks[0].valid_exit_codes == [1]


def test_what_is_dropped_or_rounded_earns_a_warning():
    _, warnings = read('NotifyOnStart="false" Projct="p" Priority="200"', inside="<Task/>")
    assert warnings == [
        "The attribute 'Projct' is not known there; it is ignored. Did you mean Project?",
        "The element 'Task' is not known there; it is ignored. Did you mean Tasks?",
        "The priority '200' counts as the nearest, Lowest.",
    ]


def with_tasks(job, *tasks):
    listed = "".join(f'<Task CommandLine="a" {task}/>' for task in tasks)
    return f"<Job {job}><Tasks>{listed}</Tasks></Job>".encode()


CRITICAL = 'FailJobOnFailure="true"'


def test_what_all_tasks_say_of_the_job_becomes_its_term():
    each = f'{CRITICAL} RequestedNodeGroup="Big"'
    job, warnings = parse_job_xml(with_tasks('NodeGroups="Fast"', each, each, 'Type="NodePrep"'))
    assert (job.fail_on_task_failure, job.node_groups, warnings) == (True, ["Fast", "Big"], [])
    assert parse_job_xml(with_tasks('FailOnTaskFailure="true"', CRITICAL, ""))[1] == []


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (with_tasks('notifyoncompletion="1"', ""), "NotifyOnCompletion"),
        (with_tasks('EstimatedProcessMemory="512"', ""), "EstimatedProcessMemory"),
        (with_tasks('NodeGroups="a,b" NodeGroupOp="Uniform"', ""), "NodeGroupOp Uniform"),
        (with_tasks('JobValidExitCodes="0,3"'), "JobValidExitCodes"),
        (with_tasks("", CRITICAL, ""), "FailJobOnFailure"),
        (with_tasks("", f'{CRITICAL} FailJobOnFailureCount="5"'), "FailJobOnFailure"),
        (with_tasks("", 'RequestedNodeGroup="a"', ""), "a RequestedNodeGroup"),
        (f'<Task CommandLine="a" {CRITICAL}/>'.encode(), "FailJobOnFailure"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused_by_name(text, name):
    with pytest.raises(BadInput, match=f"does not honour {name}"):
        parse_job_xml(text)


def grouped(edges, tasks):
    parents = "".join(f'<Parent GroupId="{p}"><Child GroupId="{c}"/></Parent>' for p, c in edges)
    listed = "".join(f'<Task CommandLine="a" GroupId="{g}" Name="{name}"/>' for g, name in tasks)
    text = f"<Job><Tasks>{listed}</Tasks><Dependencies>{parents}</Dependencies></Job>"
    return [(task.name, task.depend) for task in parse_job_xml(text.encode())[0].tasks]


def test_groups_order_tasks_that_share_a_name_or_have_none():
    assert grouped([(1, 2), (2, 3)], [(3, "My Task"), (2, ""), (1, "My Task")]) == [
        ("My Task", ["group 2"]),
        ("group 2", ["My Task (group 1)"]),
        ("My Task (group 1)", None),
    ]


def test_an_unmentioned_group_is_the_root_and_an_empty_one_passes_the_order_on():
    assert grouped([(1, 2), (2, 3)], [(9, "a"), (3, "b")]) == [("a", None), ("b", ["a"])]
    with pytest.raises(BadInput, match="cycle"):
        grouped([(1, 2), (2, 1)], [(1, "a"), (2, "b")])


def test_a_declared_legacy_encoding_is_obeyed():
    text = '<?xml version="1.0" encoding="windows-1250"?><Job Name="żółw"/>'
    assert parse_job_xml(text.encode("cp1250"))[0].name == "żółw"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('<!DOCTYPE Job [<!ENTITY a "b"><!ENTITY c "&a;&a;">]><Job Name="&c;"/>', "DOCTYPE"),
        ('<!DOCTYPE Job [<!ENTITY a SYSTEM "other.xml">]><Job>&a;</Job>', "DOCTYPE"),
        ("<Job>" * 100, "nests its elements over 32 deep"),
        ("<Job>" + "<a/>" * 1_000_000, "more than 1,000,000 elements"),
        ("<Job" + "".join(f' a{n}=""' for n in range(501)) + "/>", "more than 500 attributes"),
        ('\n<Job>\n<Task CommandLine="a & b"/>', "line 3: the XML is broken"),
        ("<JobTemplate/>", "jobtemplate add"),
        ("<html/>", "The root element is 'html'"),
        ('<Job MinCores="9" MaxCores="1"/>', "MinCores, 9, is above MaxCores, 1"),
        ('<Job IsExclusive="perhaps"/>', "IsExclusive: 'perhaps' is not true or false"),
        ('<Job HoldUntil="1/2/2090"/>', "could mean 2090-01-02T00:00 or 2090-02-01T00:00"),
        ('<Task Type="Basic" IsParametric="true"/>', "Type is Basic, but IsParametric is true"),
        ('<Task Type="Service"/>', "no tasks of type 'Service'"),
        ('<Task IsParametric="true" StartValue="5" EndValue="1"/>', "runs backwards"),
        ('<Job xmlns:h="urn:hpcnode:job" h:Format="2 R2"/>', "format '2 R2'"),
        ('<Task xmlns:h="urn:hpcnode:job" h:sweep="[[]]"/>', "no instances"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_xml_is_refused_with_the_cause(text, complaint):
    with pytest.raises(BadInput, match=re.escape(complaint)):
        parse_job_xml(text.encode())


@given(
    damaged(write_job_xml(NATIVE), ["", "0", "-1", "9" * 30, " ", "[", "null", '"', "<", "&#0;"])
)
def test_damaged_xml_gives_a_job_or_a_clear_error(text):
    with contextlib.suppress(BadInput):
        assert isinstance(parse_job_xml(text.encode())[0], JobSpec)


def test_any_value_in_any_attribute_gives_a_job_or_a_clear_error():
    from hpcnode.formats.job_xml.reader import _KNOWN

    values = ["", " ", "0", "-1", "*", "1:", ",", "é", "9" * 30, "2147483647", "null", "[[[1]]]"]
    values += ["[0,0]", "[[[0,1,0,1]]]", "0001-01-01T00:00+23:59", "[]", "1e400"]
    for holder, root in ((JobSpec, "Job"), (TaskSpec, "Task")):
        own = [f"h:{name}" for name in (*holder.__struct_fields__, "Filled", "LeftOut")]
        for name in (*_KNOWN[holder], *own):
            for value in values:
                text = f'<{root} xmlns:h="urn:hpcnode:job" {name}="{value}"/>'
                with contextlib.suppress(BadInput):
                    assert isinstance(parse_job_xml(text.encode())[0], JobSpec)
