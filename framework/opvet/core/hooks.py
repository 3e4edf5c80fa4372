"""The hooks that plugins implement. They only register objects."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from opvet.core.backend import Backend
    from opvet.core.importer import Importer
    from opvet.core.operator import Operator

hookimpl = pluggy.HookimplMarker("opvet")
_hookspec = pluggy.HookspecMarker("opvet")


@_hookspec
def opvet_backends() -> "Iterable[type[Backend]]":
    """The plugin's backend classes."""
    return ()


@_hookspec
def opvet_operators() -> "Iterable[Operator]":
    """The plugin's operators."""
    return ()


@_hookspec
def opvet_importers() -> "Iterable[Importer]":
    """The plugin's readers of outside formats."""
    return ()
