"""The built-in importers, one module per format. They register through the hook that users have."""

import importlib
import pkgutil

from opvet.core.hooks import hookimpl
from opvet.core.importer import Importer


@hookimpl
def opvet_importers() -> list[Importer]:
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    return [importer for module in modules for importer in getattr(module, "IMPORTERS", ())]
