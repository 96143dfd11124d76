import pytest

from hpcnode.model.checks import templates
from hpcnode.model.checks.templates import Permission, Template
from hpcnode.model.checks.term_limits import Limit
from hpcnode.model.errors import Refused
from hpcnode.model.specs import JobSpec, TaskSpec


def admit(template, **terms):
    templates.check_limits(template, templates.apply_defaults(template, JobSpec(**terms)))


@pytest.mark.parametrize(
    ("term", "pattern", "good", "bad", "words"),
    [
        ("project", "stud:*", "stud:ada", "staff", "only names that begin with 'stud:'"),
        ("project", "a?*[1]", "a?b[1]", "abb1", "begin with 'a?' and end with '[1]'"),
        ("node_groups", "*gpu*", ["a-gpu"], ["a-gpu", "fat"], "names that contain 'gpu'"),
        ("node_groups", "gpu*", ["gpu1"], None, "node_groups to be left out"),
        ("license", "stud:*", {"stud": 0}, {"cad": 0}, "* is one for each core or node"),
        ("license", "stud:*", {"stud": 2}, {"student": 1}, "it allows only stud."),
    ],
)
def test_a_pattern_is_obeyed_and_told_in_words(term, pattern, good, bad, words):
    template = Template(name="T", limits={term: Limit(allowed=[pattern])})
    admit(template, **{term: good})
    with pytest.raises(Refused) as refusal:
        admit(template, **{term: bad})
    assert words in str(refusal.value)


def test_a_star_in_a_command_is_no_pattern():
    template = Template(name="T", task_limits={"command": Limit(allowed=["ls *"])})
    admit(template, tasks=[TaskSpec(command="ls *")])
    with pytest.raises(Refused):
        admit(template, tasks=[TaskSpec(command="ls ; id")])


@pytest.mark.parametrize(
    ("granted", "denied", "words"),
    [
        (["bob", "@staff"], [], "is only for the user bob, the group staff"),
        (["*"], ["eve", "@students"], "is denied to the group students"),
        (["ada"], ["*"], "is denied to everyone"),
        ([], [], "is granted to nobody"),
    ],
)
def test_the_rule_that_keeps_a_user_out_is_named(granted, denied, words):
    template = Template(
        name="T", grants={Permission.SUBMIT: granted}, denials={Permission.FULL: denied}
    )
    assert not templates.allows(template, "ada", ["students"], "submit")
    assert templates.rule_against(template, "ada", ["students"]) == words
