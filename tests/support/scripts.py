"""Programs that stand in for an administrator's own."""

from pathlib import Path


def script(path, body):
    Path(path).write_text(f"#!/bin/sh\n{body}\n")
    Path(path).chmod(0o755)
    return str(path)


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []
