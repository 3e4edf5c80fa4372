"""The built-in operators, one module per family. They register through the hook that users have."""

import importlib
import pkgutil

from opvet.core.hooks import hookimpl
from opvet.core.operator import Operator


@hookimpl
def opvet_operators() -> list[Operator]:
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    return [operator for module in modules for operator in getattr(module, "OPERATORS", ())]
