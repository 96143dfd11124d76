"""The table of options against Slurm's manual pages and ours. To redraw ours, run this file."""

import gzip
import re
from itertools import groupby
from pathlib import Path

import pytest

from hpcnode.cli.compat.slurm import main
from hpcnode.cli.compat.slurm.submit import catalogue, salloc, sbatch, srun

PAGE = Path(__file__).resolve().parents[2] / "docs/slurm-options.md"
TOP = """# The options of sbatch, srun and salloc

These are all the options of Slurm 22.05, its older spellings, and later ones. This page is drawn
from the table in the code. See also [Coming from Slurm](slurm.md).
"""
SECTIONS = {
    catalogue.HONOURED: ("Honoured", "hpcnode's own term, or a remark"),
    catalogue.HINT: ("Accepted, with a line that says that it changes nothing", "Here"),
    catalogue.REFUSED: ("Refused", "Instead"),
}


def spellings(entry):
    letter, _, names = entry.spelling.rstrip("=?").rpartition(",")
    return [*(f"-{one}" for one in letter), *(f"--{name}" for name in names.split("|"))]


def drawn():
    page = TOP
    for treatment, entries in groupby(catalogue.entries(), lambda entry: entry.treatment):
        title, column = SECTIONS[treatment]
        page += f"\n## {title}\n\n| Options | Of | {column} |\n|---|---|---|\n"
        for (letters, note), alike in groupby(entries, lambda entry: (entry.commands, entry.note)):
            names = ", ".join("/".join(f"`{one}`" for one in spellings(entry)) for entry in alike)
            commands = (
                "all" if letters == "bra" else ", ".join(map(catalogue.COMMANDS.get, letters))
            )
            page += f"| {names} | {commands} | {note} |\n"
    return page


def test_the_manual_has_the_table_that_is_in_the_code():
    assert PAGE.read_text() == drawn()


@pytest.mark.parametrize("module", [sbatch, srun, salloc])
def test_every_option_on_slurms_own_page_is_in_the_table_with_its_letter(module):
    page = Path(f"/usr/share/man/man1/{module.OPTIONS.command}.1.gz")
    if not page.exists():
        pytest.skip("needs the manual pages of slurm-client")
    text = re.sub(r"\\f.|\\", "", gzip.decompress(page.read_bytes()).decode())
    listed = re.findall(r"(?m)^\.TP\n(?:(-\w), )?(--[\w-]+)", text)
    assert len(listed) > 80
    for letter, name in listed:
        assert {letter or name, name} <= {*spellings(module.OPTIONS.entries[name[2:]])}


def test_every_variable_stands_for_an_option_of_its_command():
    tables = [(sbatch, sbatch._VARIABLES), (salloc, salloc._VARIABLES)]
    for module, table in (*tables, (srun, srun._STEP_VARIABLES + srun._JOB_VARIABLES)):
        assert {word.split(":")[1] for word in table.split()} <= module.OPTIONS.entries.keys()


def test_old_and_short_spellings_mean_the_same():
    given, _ = srun.OPTIONS.parse(
        ["--workdir=a", "--cpu_bind", "none", "--clusters=b", "--tasks=2"]
    )
    assert given == {"chdir": "a", "cpu-bind": "none", "clusters": "b", "ntasks-per-node": "2"}


def test_help_may_come_after_other_options(capsys):
    assert main(["salloc", "-N1", "-h"]) == 0
    assert "--no-shell" in capsys.readouterr().out.partition("refused")[2]


if __name__ == "__main__":
    PAGE.write_text(drawn())
