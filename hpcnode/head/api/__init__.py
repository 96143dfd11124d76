"""One function for each request. Every module here is loaded, and registers its own."""

import importlib
import pkgutil


def load_handlers() -> None:
    """Each module here registers its own as it is imported."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
