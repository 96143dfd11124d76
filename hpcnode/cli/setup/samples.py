"""`hpcnode config samples`: the files of conf/, which the package carries."""

import os
import sys
from pathlib import Path

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command
from hpcnode.model.errors import BadInput, Refused

_SAMPLES = Path(__file__).parents[2] / "conf"
_ANY_PYTHON = b"#!/usr/bin/env -S python3 -I\n"
# Plain python3 is too old on RHEL 9 and Ubuntu 22.04. A filter's PATH holds the head's own Python.
_THIS_PYTHON = b"#!/usr/bin/env -S python%d.%d -I\n" % sys.version_info[:2]


def write_samples(args: Args) -> None:
    if not args.operands[0]:
        raise BadInput("The folder's name is empty.", "Name a folder, such as conf.")
    written, kept = [], []
    for sample in sorted(path for path in _SAMPLES.rglob("*") if path.is_file()):
        target = Path(args.operands[0], sample.relative_to(_SAMPLES))
        if os.path.lexists(target):
            kept.append(str(target))
        else:
            _write_new(target, sample.read_bytes().replace(_ANY_PYTHON, _THIS_PYTHON))
            written.append(str(target))
    if args.json:
        output.print_json({"written": written, "kept": kept})
        return
    for verb, paths in (("Wrote", written), ("Kept", kept)):
        for path in paths:
            output.say(f"{verb} {path}.")


def _write_new(path: Path, content: bytes) -> None:
    mode = 0o755 if content.startswith(b"#!") else 0o644
    try:
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
        except OSError:
            path.unlink()  # or the next run would keep a part of it
            raise
    except OSError as error:
        raise Refused(
            f"{path} cannot be written: {error.strerror}.", "Name another folder."
        ) from None


COMMANDS = [
    Command(
        "config samples",
        "Write the sample filters, profiles, template and settings into a folder.",
        write_samples,
        operands="FOLDER",
        scheduler=False,
        details="""These are the files that the manual calls conf/. A file that exists is kept.
        The filters name the version of Python that runs this command.""",
        example="hpcnode config samples conf",
    )
]
