"""What a command becomes, judged by running it."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcnode.compute.launch.commands import INDEX, CommandCompiler
from hpcnode.launcher import protocol
from hpcnode.model.specs import TaskSpec

ITEM = b"""a  'b' "c" $(echo no) `echo no` $HOME * \\ %s ;\xff"""


def argv_of(command, *, sweep=True, env=None, **terms):
    values = {INDEX: 7, b"HPCNODE_ITEM": ITEM}
    compiler = CommandCompiler(
        TaskSpec(command=command, **terms), sweep, env or {}, [b"HPCNODE_ITEM"], {}
    )
    return [form % values for form in compiler.argv()]


def output_of(command, env=None, **terms):
    argv = argv_of(command, env=env, **terms)
    env = {b"HPCNODE_ITEM": ITEM, b"PATH": b"/usr/bin:/bin", **(env or {})}
    return subprocess.run(argv, env=env, capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    "command",
    [
        r"printf %s \<{item}\>",
        'printf %s "<{item}>"',
        "printf %s '<{item}>'",
        'printf %s "<$(printf %s {item})>"',
        """printf %s "<$(printf %s '{item}')>\"""",
        'x=`printf %s {item}`; printf %s "<$x>"',
        "# don't\nprintf %s '<'{item}'>'",
        """true "it's"; printf %s '<'{item}'>'""",
        "head -c -1 <<END\n<{item}>\nEND\n",
        "head -c -1 <<'END'\n<{item}>\nEND\n",
        "cat >/dev/null <<END\ndon't\nEND\nprintf '<%s>' {item}",
        ["printf", "<%s>", "{item}"],
        ["sh", "-ec", "printf '<%s>' {item}"],
    ],
)
def test_an_item_is_data_wherever_it_stands(command):
    assert output_of(command) == b"<" + ITEM + b">"


def test_a_quoted_here_document_stays_literal():
    assert output_of("cat <<'E'\n$HOME `x` \\ {index}\nE\n: {item}") == b"$HOME `x` \\ 7\n"


def test_a_number_can_stand_in_parentheses_in_arithmetic():
    command = "echo $((({index} - 1) * (2 + (1<<{index})))) '{index}'; (printf %s {item})"
    assert output_of(command) == b"780 7\n" + ITEM


def test_other_braces_stay_as_typed():
    assert output_of("index=5; echo ${index} {index} {other} | awk '{print}'") == b"5 7 {other}\n"
    assert argv_of(["echo", "{index}"], sweep=False) == [b"echo", b"{index}"]
    assert argv_of(["echo", "{index}%"], style="literal") == [b"echo", b"{index}%"]


def test_a_shell_is_used_only_where_one_is_needed():
    assert argv_of("gzip -9 {item}") == [b"gzip", b"-9", ITEM]
    for command in ("exit 3", "A=1 env", "ls *", "cd /"):
        assert argv_of(command) == [b"/bin/sh", b"-c", command.encode()]


def test_ccs_style_pads_the_index_and_expands_known_variables_as_data():
    env = {b"CCP_JOBNAME": b"x;echo no"}
    command = "echo f*** * '^*' ^^ a^b %ccp_jobname% '%CCP_JOBNAME%' %NOPE% 100%"
    assert (
        output_of(command, env, style="ccs") == b"f007 7 * ^ a^b x;echo no x;echo no %NOPE% 100%\n"
    )
    assert argv_of("echo *", sweep=False, style="ccs")[2] == b"echo *"
    compiler = CommandCompiler(TaskSpec(style="ccs"), True, {b"D": b"50%"}, [], {})
    assert compiler.path("%D%/o**") % {INDEX: 123} == b"50%/o123"


PIECES = [*"'\"`\\()#\n %*^", "$(", "$((", "<<", "<<'E'", "E", "{item}", "{index}", "%A%"]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["native", "ccs"]))
def test_no_shell_code_makes_the_item_part_of_the_code(code, style):
    assert ITEM not in argv_of(f"true; {code}", style=style, env={b"A": ITEM})[2]


def test_a_torn_record_costs_only_itself(tmp_path):
    path = tmp_path / "journal"
    with path.open("ab", buffering=0) as file:
        sizes = [
            protocol.append_record(file.fileno(), b"12345678", (n, "x" * 50)) for n in range(3)
        ]
    whole = path.read_bytes()
    for kept in range(sizes[1]):
        torn = whole[: sizes[0] + kept] + whole[-sizes[2] :]
        assert [record[0] for record in protocol.read_records(torn, b"12345678")] == [0, 2]
