#!python
"""What `start.sh` runs, in an isolated Python. It is installed beside that, as `.hpcnode`."""

import os
import site
import sys


def _find_installation() -> None:
    """After `pip install --user`, `--prefix` or `--target`, isolation hides our own packages."""
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    if prefix == os.path.realpath(sys.prefix):
        return
    from importlib.machinery import PathFinder

    shared = site.getsitepackages()
    is_flat = os.path.exists(f"{prefix}/hpcnode/__init__.py")
    library = f"python3.{sys.version_info.minor}/site-packages"
    for folder in [prefix] if is_flat else [f"{prefix}/lib/{library}", f"{prefix}/lib64/{library}"]:
        if os.path.isdir(folder):
            site.addsitedir(folder)
    sys.path.sort(key=lambda folder: folder in shared)
    # A module may give each dependency a folder of its own. They come after the standard library.
    if not all(map(PathFinder.find_spec, ("hpcnode", "msgspec", "trio", "textual"))):
        sys.path += filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(":"))
        sys.path.append(site.getusersitepackages())


def _name_process() -> None:
    """For `top` and `pgrep`, which would show the interpreter's name."""
    try:
        with open("/proc/self/comm", "wb", buffering=0) as name:
            name.write(b"hpcnode")
    except OSError:
        pass


if __name__ == "__main__":
    _find_installation()
    _name_process()
    from hpcnode.cli.main import main

    sys.exit(main())
