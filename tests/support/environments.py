"""Environments such as `module load` and conda leave, at their worst."""

import os
import sys

MODULE = b"BASH_FUNC_module%%"


def harmful(folder):
    """Variables that break a Python, and others that a shell or a Python would change."""
    (folder / "encodings").mkdir(parents=True)
    for name in ("enum", "typing", "msgspec", "sitecustomize", "hpcnode", "encodings/__init__"):
        (folder / f"{name}.py").write_text(f"raise SystemExit('imported the wrong {name}')\n")
    if os.path.realpath(sys.executable).startswith("/usr/bin/"):
        for name in ("libz.so.1", "libssl.so.3", "libexpat.so.1", "libsqlite3.so.0"):
            (folder / name).write_text("not a library\n" * 100)
    paths = b"PYTHONPATH PYTHONHOME PYTHONUSERBASE PYTHONPLATLIBDIR LD_LIBRARY_PATH PEX_PATH"
    flags = b"PYTHONSAFEPATH PYTHONINSPECT PYTHONVERBOSE PYTHONPROFILEIMPORTTIME PEX_INTERPRETER"
    return {
        **dict.fromkeys(paths.split(), bytes(folder)),
        **dict.fromkeys(flags.split(), b"1"),
        b"PYTHONSTARTUP": bytes(folder / "enum.py"),
        b"PYTHONEXECUTABLE": b"/nowhere/bin/python",
        b"PYTHONIOENCODING": b"no-such-encoding",
        b"PYTHONWARNINGS": b"error",
        b"LANG": b"C",
        b"PS1": b"(base) $ ",
        b"IFS": b":",
        b"OPTIND": b"7",
        MODULE: b"() {  echo ran\n}",
        b"odd.name-1": b"kept",
        b"NOT_UTF8_\xff": b"caf\xe9\n\n",
        b"EMPTY": b"",
    }


def parse(block):
    """What `env -0` printed."""
    return dict(entry.split(b"=", 1) for entry in block.split(b"\0")[:-1])
