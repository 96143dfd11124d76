"""Loading all the code that the portal will need, while it can still read its installation.

A one-file build unpacks into a private folder of root's.
"""

import codecs
import logging
import pkgutil
import sys
from importlib import import_module

from hpcnode import formats, model
from hpcnode.formats.xml_tree import LEGACY_ENCODINGS

log = logging.getLogger(__name__)

LOADED_LATE = "The portal had not loaded"
_ON_FIRST_USE = (
    *("_strptime", "concurrent.futures.thread", "difflib", "graphlib", "grp", "tomli_w"),
    "pygments.lexers.configs",
)
_ENCODINGS = (
    *("ascii", "idna", "unicode_escape", "utf-8-sig"),
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")),
    *LEGACY_ENCODINGS,
)


def load_everything() -> None:
    for package in (formats, model):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    for name in _ON_FIRST_USE:
        import_module(name)
    for name in _ENCODINGS:
        codecs.lookup(name)
    sys.meta_path.insert(0, _LateImports())


class _LateImports:
    """It finds no module. It shows what is missing above, also where that does no harm."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        log.warning(f"{LOADED_LATE} {name} when it gave up root.")
