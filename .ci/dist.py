"""Build hpcnode as one file: `python .ci/dist.py pex|standalone [FOLDER]`.

`pex` holds the program and its pinned dependencies. `standalone` adds conda-forge's Python, and
needs micromamba to build.
"""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PINS = HERE / "requirements.txt"
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
# OpenSSL reads its configuration from under this prefix, so nobody but root may be able to make it.
COMPILED_IN_PREFIX = "/nonexistent/hpcnode"
UNUSED = (
    *("site-packages", "__pycache__", "config-3*", "test", "ensurepip", "idlelib", "lib2to3"),
    *("tkinter", "turtle*", "pydoc_data", "_tkinter*", "readline*", "_curses*", "_test*", "nis.*"),
)
# pex obeys its own variables and Python's, and takes the first Python on the PATH. In the C
# locale, Python takes all text for UTF-8, so that bytes pass unchanged.
BEFORE_PEX = rf"""
unset _hpcnode_count $(/usr/bin/env |
    LC_ALL=C /bin/sed -n '/^PEX_ROOT=/d; s/^\(\(PYTHON\|_*PEX\)\w*\)=.*/\1/p')
if [ -x /usr/bin/{PYTHON} ]; then
    export PATH=/usr/bin:/bin:$PATH
    [ -z "$LD_PRELOAD" ] && unset LD_LIBRARY_PATH
fi
export PYTHONNOUSERSITE=1 LC_ALL=C
"""


def saving_code():
    text = (HERE.parent / "hpcnode" / "start.sh").read_text()
    return text[text.index("# Save the environment") : text.index("# End of saving")]


def run(*words):
    if subprocess.run([str(word) for word in words]).returncode:
        sys.exit(f"This failed: {' '.join(map(str, words))}")


def fetch_wheels(work):
    """Ours and those it needs, in their builds for the oldest C library that we promise."""
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", work / "ours", HERE.parent)
    if not (HERE.parent / "hpcnode/portal/static/vendor/digest").exists():
        sys.exit("The portal's libraries could not be fetched. Check that `npm ping` works.")
    tags = [f"manylinux{glibc}_{platform.machine()}" for glibc in ("2014", "_2_26", "_2_28")]
    platforms = [f"--platform={tag}" for tag in tags]
    options = ["--only-binary=:all:", *platforms, "--constraint", PINS, "--dest", work / "wheels"]
    run(*PIP, "download", *options, *(work / "ours").iterdir())
    return sorted((work / "wheels").iterdir())


def build_pex(work, wheels):
    # A virtual environment and a shell header keep pex's own start-up out of every later start.
    run(
        *(sys.executable, "-m", "pex", "--pex-root", work / "cache", "--pre-resolved-dists"),
        *(wheels[0].parent, "hpcnode", "--entry-point", "hpcnode", "--venv", "--sh-boot"),
        *("--venv-site-packages-copies", "--runtime-pex-root", "~/.cache/hpcnode/pex"),
        # Without a constraint, the header finds that environment only under the builder's Python.
        *("--interpreter-constraint", f"CPython=={PYTHON.removeprefix('python')}.*"),
        *("--output-file", work / "hpcnode"),
    )
    built = work / "hpcnode"
    header = f"#!/bin/sh\n{saving_code()}{BEFORE_PEX}"
    built.write_bytes(header.encode() + built.read_bytes().removeprefix(b"#!/bin/sh\n"))
    return built, f"coreutils, sed and CPython {PYTHON.removeprefix('python')}"


def build_standalone(work, wheels):
    if not shutil.which("micromamba"):
        sys.exit("This build takes Python from conda-forge. Install micromamba.")
    conda, tree = work / "conda", work / "tree"
    run(
        *("micromamba", "create", "--quiet", "--yes", "--prefix", conda, "--channel=conda-forge"),
        *("--relocate-prefix", COMPILED_IN_PREFIX, PYTHON.replace("python", "python=")),
    )
    library, python = Path("lib", PYTHON), tree / "bin/python3"
    shutil.copytree(conda / library, tree / library, ignore=shutil.ignore_patterns(*UNUSED))
    python.parent.mkdir()
    shutil.copy(conda / "bin" / PYTHON, python)
    python.with_name(PYTHON).symlink_to(python.name)  # as the sample filters name it
    modules = [conda / path.relative_to(tree) for path in tree.rglob("*.so")]
    linked = subprocess.check_output(["ldd", conda / "bin" / PYTHON, *modules], text=True)
    # cryptography's wheel takes libgcc from whoever loads it.
    for name in {"libgcc_s.so.1", *re.findall(rf"(\S+) => {re.escape(str(conda))}/", linked)}:
        shutil.copy(conda / "lib" / name, tree / "lib")
    packages = tree / library / "site-packages"
    run(*PIP, "install", "--no-deps", "--no-compile", "--target", packages, *wheels)
    shutil.rmtree(packages / "bin")
    if shutil.which("strip"):
        run("strip", python)
    # Filters find `hpcnode` beside the interpreter.
    script = tree / "bin/hpcnode"
    script.write_text('#!/bin/sh\nexec "${0%/*}/python3" -I -m hpcnode "$@"\n')
    script.chmod(0o755)
    compile_all = ("-m", "compileall", "-q", "-f", "--invalidation-mode=unchecked-hash")
    run(python, "-I", *compile_all, "-s", tree, tree / library)
    tree.chmod(0o700)  # tar gives this mode to the folder that it unpacks into
    with tarfile.open(work / "payload", "w:gz", compresslevel=6) as archive:
        archive.add(tree, ".")
    payload = (work / "payload").read_bytes()
    header = (HERE / "dist-header.sh").read_text().replace("# @SAVING@\n", saving_code())
    header = header.replace("@DIGEST@", hashlib.sha256(payload).hexdigest()[:20])
    header = header.replace("@LINE@", str(header.count("\n") + 1))
    built = work / "hpcnode-standalone"
    built.write_bytes(header.encode() + payload)
    return built, "coreutils, sed, tar and gzip"


def main(kind="", folder=HERE.parent / "dist"):
    build = {"pex": build_pex, "standalone": build_standalone}.get(kind) or sys.exit(__doc__)
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="hpcnode-dist-") as work:
        built, needs = build(Path(work), fetch_wheels(Path(work)))
        target = Path(folder, built.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy(built, target)
    target.chmod(0o755)
    system = f"Linux on {platform.machine()} with glibc 2.28 or later"
    print(f"{target}: {target.stat().st_size / 1e6:.1f} MB. It needs {system}, and {needs}.")


if __name__ == "__main__":
    main(*sys.argv[1:3])
