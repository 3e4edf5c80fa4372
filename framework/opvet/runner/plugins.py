"""Loads plugins one by one, so that a broken one does not stop the rest."""

import contextlib
import hashlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pluggy

import opvet.native
import opvet.operators
from opvet.core import hooks
from opvet.core.backend import Backend
from opvet.core.errors import UsageError, suggest
from opvet.core.importer import Importer
from opvet.core.operator import Operator
from opvet.kernels.backend import Kernels
from opvet.kernels.declaration import Kernel, kernels_of

_LOOSE_PREFIX = "opvet_plugin_"


class BrokenPlugin(NamedTuple):
    name: str
    reason: str

    def __str__(self) -> str:
        return f"the plugin {self.name} did not load: {self.reason}"


class Plugins(NamedTuple):
    """What another process needs in order to load the same plugins."""

    files: list[str]
    deadly: Mapping[str, str]  # those that must not be imported, by entry point or absolute path, and why


@cache
def installed_plugins() -> tuple[EntryPoint, ...]:
    return tuple(entry_points(group="opvet"))


class Registry:
    """Everything that plugins have registered. `files` are loose plugins."""

    def __init__(
        self,
        files: Sequence[str] = (),
        deadly: Mapping[str, str] | None = None,
        on_load: Callable[[str], None] = lambda key: None,
        *,
        is_worker: bool = False,  # a worker reads no files, so it starts without the importers
    ) -> None:
        self.plugins = Plugins([os.path.abspath(file) for file in files], deadly or {})
        self.backends: dict[str, type[Backend]] = {}
        self.operators: dict[str, Operator] = {}
        self.importers: dict[str, Importer] = {}
        self.broken: list[BrokenPlugin] = []
        self._owners: dict[tuple[str, str], str] = {}
        self._kernels: dict[str, Kernel] = {}
        self._with_kernels: set[str] = set()  # the plugins that share the backend `kernels`
        self._register("opvet", lambda: opvet.operators)
        self._register("opvet", lambda: opvet.native)
        if not is_worker:
            self._register("opvet", lambda: importlib.import_module("opvet.importers"))
        if self.broken:
            raise RuntimeError(f"opvet's own operators and importers do not load: {self.broken[0].reason}")
        _active[:] = [self]
        for file in files:
            if not os.path.isfile(file):
                raise UsageError(f"--plugin {file}: no such file")
        installed = {entry.name: (entry.name, entry.load) for entry in installed_plugins()}
        loose = {os.path.abspath(file): (file, partial(_import_file, Path(file))) for file in files}
        for key, (name, load) in (installed | loose).items():
            if key in self.plugins.deadly:
                self.broken.append(BrokenPlugin(name, self.plugins.deadly[key]))
            else:
                on_load(key)
                self._register(name, load, replaces=key in loose)

    def backend(self, name: str) -> type[Backend]:
        if name in self.backends:
            return self.backends[name]
        lines = [f"no backend is named '{name}'{suggest(name, self.backends)}"]
        if name == Kernels.name:
            lines = [f"the backend {name} needs a function marked @opvet.kernel; name its file with --plugin"]
        lines += [str(plugin) for plugin in self.broken]
        raise UsageError("\n".join(lines))

    def backends_of(self, plugin: str) -> list[str]:
        own = [name for (kind, name), owner in self._owners.items() if (kind, owner) == ("backend", plugin)]
        return own + [Kernels.name] * (plugin in self._with_kernels)

    def _register(self, name: str, load: Callable[[], Any], *, replaces: bool = False) -> None:
        """A loose file may replace what is installed, such as the package that it is the source of."""
        try:
            # What a plugin prints must not end up in `list --json`.
            with contextlib.redirect_stdout(sys.stderr):
                plugin = load()
            kernels = kernels_of(plugin)
            backends, operators, importers = _offered_by(plugin, name, has_kernels=bool(kernels))
            operators += [kernel.operator for kernel in kernels]
            kinds: dict[str, Sequence[Any]] = {"backend": backends, "operator": operators, "importer": importers}
            if (kernels or self._kernels) and (
                ("backend", Kernels.name) in self._owners or any(each.name == Kernels.name for each in backends)
            ):
                raise ValueError(f"@opvet.kernel needs the backend '{Kernels.name}', and another has that name")
            for key in [(kind, each.name) for kind, found in kinds.items() for each in found]:
                may_replace = replaces or (self._owners.get(key) == "opvet" and key[1] in opvet.operators.REPLACEABLE)
                if key in self._owners and (not may_replace or self._owners[key] == name):
                    raise ValueError(f"the {key[0]} '{key[1]}' is already registered by {self._owners[key]}")
                self._owners[key] = name
        except (Exception, SystemExit) as error:
            self.broken.append(BrokenPlugin(name, f"{type(error).__name__}: {error}{_place_of(error, name)}"))
            return
        self.backends |= {backend.name: backend for backend in backends}
        self.operators |= {operator.name: operator for operator in operators}
        self.importers |= {importer.name: importer for importer in importers}
        if kernels:
            self._kernels |= {kernel.operator.name: kernel for kernel in kernels}
            self._with_kernels.add(name)
            self.backends[Kernels.name] = type("Kernels", (Kernels,), {"declared": self._kernels})


_active: list[Registry] = []


@cache
def installed_registry() -> "Registry":
    """With no plugin files."""
    return Registry()


def active_registry() -> Registry | None:
    """The one that was loaded last: in a worker, that of the run."""
    return _active[0] if _active else None


def _offered_by(
    plugin: Any, name: str, *, has_kernels: bool
) -> tuple[list[type[Backend]], list[Operator], list[Importer]]:
    """Each plugin gets a manager of its own, so that whatever is wrong can be charged to it."""
    manager = pluggy.PluginManager("opvet")
    manager.add_hookspecs(hooks)
    manager.register(plugin, name)
    manager.check_pending()
    if not manager.get_hookcallers(plugin) and not has_kernels:
        raise TypeError("it has no function marked @opvet.hookimpl or @opvet.kernel")
    backends = [each for found in manager.hook.opvet_backends() for each in found]
    operators = [each for found in manager.hook.opvet_operators() for each in found]
    importers = [each for found in manager.hook.opvet_importers() for each in found]
    for backend in backends:
        if not (isinstance(backend, type) and issubclass(backend, Backend) and hasattr(backend, "name")):
            raise TypeError(f"opvet_backends must return subclasses of opvet.Backend with a name, not {backend!r}")
    for operator in operators:
        if not isinstance(operator, Operator):
            raise TypeError(f"opvet_operators must return opvet.Operator objects, not {operator!r}")
    for importer in importers:
        if not isinstance(importer, Importer):
            raise TypeError(f"opvet_importers must return opvet.Importer objects, not {importer!r}")
    return backends, operators, importers


def _place_of(error: BaseException, file: str) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == os.path.abspath(file)]
    return f" ({file}:{lines[-1]})" if lines else ""


def _import_file(path: Path) -> ModuleType:
    """Its folder becomes importable, as a script's does. But a plugin named `torch.py` shadows nothing."""
    path = Path(os.path.abspath(path))
    name = f"{_LOOSE_PREFIX}{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("a plugin is a .py file")
    if str(path.parent) not in sys.path:
        shadows = path.stem.isidentifier() and importlib.util.find_spec(path.stem) is not None
        sys.path.insert(len(sys.path) if shadows else 0, str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
