"""The examples in the manual, and the demonstration, really run."""

import re
import subprocess
import sys

import psutil
import pytest

from tests.support.live import HPCNODE
from tests.support.needs import REPOSITORY


def blocks(page, language):
    text = (REPOSITORY / "docs" / page).read_text()
    found = re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    assert found
    return found


def run(cluster, folder, *argv):
    done = subprocess.run(argv, env=cluster.env, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_between_pages_leads_somewhere():
    broken = []
    for page in [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"(?<!!)\[[^]]*\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


@pytest.mark.slow
def test_the_users_guide_runs_from_top_to_bottom(cluster, folder):
    for text in blocks("user-guide.md", "toml"):
        (folder / text.split()[1]).write_text(text)
    script = "".join(blocks("user-guide.md", "sh"))
    lines = run(cluster, folder, "bash", "-exo", "pipefail", "-c", script).splitlines()
    assert {"hello", "Hello, world", "trial 20", "16", "6", "one"} <= set(lines)
    assert {"QUIET", "Hello, afar", "resumed"} <= set(lines)


def test_the_python_page_runs_from_top_to_bottom(cluster, folder):
    script = "".join(blocks("python.md", "python")) + "print('end')"
    assert run(cluster, folder, sys.executable, "-c", script) == "end\n"


@pytest.mark.parametrize("who", ["self", pytest.param("other", marks=pytest.mark.slow)])
def test_the_demonstration_checks_its_total_and_leaves_nothing(who, folder, request):
    as_user = request.getfixturevalue("users")[0].popen if who == "other" else {}
    folder.chmod(0o1777)
    env = {"PATH": "/usr/bin:/bin", "TMPDIR": str(folder), "HOME": str(folder)}
    done = subprocess.run(
        [HPCNODE, "demo", "--files", "20"], env=env, cwd=folder, capture_output=True, **as_user
    )
    assert done.returncode == 0, done.stderr.decode()
    on_cluster, serial = re.findall(rb"([0-9,]+) bytes", done.stdout)
    assert on_cluster == serial != b"0"
    assert list(folder.iterdir()) == []
    running = [p.info["cmdline"] or [] for p in psutil.process_iter(["cmdline"])]
    assert [words for words in running if str(folder) in " ".join(words)] == []
