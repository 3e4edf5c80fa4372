"""Reads and runs the two files, with the constants that `--set` replaces."""

import ast
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from opvet.core.errors import UsageError, suggest

SEEDS = 3


class Pair(NamedTuple):
    """What `opvet check` is asked, beyond the options that `run` has too."""

    reference: str
    kernel: str
    constants: Mapping[str, Any]
    grad: bool = False
    precision: str | None = None
    device: str | None = None


def parsed(file: str) -> ast.Module:
    return ast.parse(Path(file).read_bytes(), str(Path(file).absolute()))


def checked_reference(file: str) -> ast.Module:
    """Raises UsageError unless it is Python. Nothing is run."""
    try:
        return parsed(file)
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        raise UsageError(f"{file}:{line}: {getattr(error, 'msg', error)}") from None


def model_line(tree: ast.Module) -> int:
    return next((node.lineno for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "Model"), 1)


def parse_constants(texts: Sequence[str], file: str, tree: ast.Module) -> dict[str, Any]:
    known = list(dict.fromkeys(name for statement in tree.body for name in _assigned(statement)))
    constants = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise UsageError(f"--set {text}: write a name and a value, such as batch_size=2")
        if name not in known:
            raise UsageError(f"--set {text}: {file} assigns no '{name}' at its top level{suggest(name, known)}")
        try:
            constants[name] = ast.literal_eval(value)
        except (SyntaxError, ValueError, TypeError):
            raise UsageError(f"--set {text}: the value is a Python literal, such as 2, (3, 3) or 'same'") from None
    return constants


def _assigned(statement: ast.stmt) -> list[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
    return [node.id for node in names if isinstance(node.ctx, ast.Store)]


def load(file: str, name: str, constants: Mapping[str, Any]) -> ModuleType:
    """A constant is replaced as soon as it is assigned, so that those which are derived from it follow."""
    tree, path = parsed(file), Path(file).absolute()
    statements = []
    for statement in tree.body:
        statements.append(statement)
        for each in constants.keys() & _assigned(statement):
            statements += ast.parse(f"{each} = __constants__[{each!r}]").body
    tree.body = statements
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(__file__=str(path), __constants__=constants)
    if str(path.parent) not in sys.path:
        # Last, or a neighbour such as random.py would take the place of a library.
        sys.path.append(str(path.parent))
    exec(compile(tree, str(path), "exec"), vars(module))
    return module


def defined(module: ModuleType, name: str) -> Any:
    if not callable(found := getattr(module, name, None)):
        raise LookupError(f"{Path(module.__file__ or '').name} defines no {name}")
    return found
