"""One function for each request. Every module here is loaded, and registers its own."""

import importlib
import pkgutil


def load_handlers() -> None:
    """Each module here registers its own as it is imported."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
