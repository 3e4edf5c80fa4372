"""Makes a test of a TOSA test folder."""

from collections.abc import Iterator
from typing import Any

from opvet.core.errors import InvalidCase, Unsupported
from opvet.core.importer import Entry, Reading
from opvet.importers.tosa.folder import NAME, Folder
from opvet.importers.tosa.operations import Operation, translated
from opvet.numerics.formats import NAMES, is_float


def read(reading: Reading) -> Iterator[Entry]:
    path = reading.path if reading.path.is_dir() else reading.path.parent
    name, file = path.resolve().name, path
    try:
        folder = Folder(path)
        file = folder.graph_file if folder.graph is not None else next(iter(sorted(path.glob("*.json"))), path)
        test: dict[str, Any] = {"suite": f"tosa-{folder.version}".strip("-"), "name": name}
        try:
            if folder.description.get("expected_failure"):
                raise Unsupported("TOSA expects this graph to be refused, so it has no result")
            node = folder.from_name() if folder.graph is None else folder.from_graph()
            test |= _test(translated(node), folder.graph is not None, reading)
        except Unsupported as reason:
            found = NAME.fullmatch(name)
            test |= {"op": f"tosa.{found['op'] if found else 'graph'}", "unsupported": str(reason).replace("$", "")}
    except InvalidCase as error:
        reading.mistake(file, 1, str(error))
    except KeyError as error:
        reading.mistake(file, 1, f"not a whole TOSA test: {error} is missing")
    except (TypeError, ValueError, AttributeError, IndexError, ArithmeticError) as error:
        # The graph is JSON of any form, and these are how a wrong one shows.
        reading.mistake(file, 1, f"not a sound TOSA test: {error}")
    else:
        yield Entry(test, file)


def _test(operation: Operation, has_graph: bool, reading: Reading) -> dict[str, Any]:
    op, inputs, attrs, output = operation
    stated = {"dtype": NAMES[output.dtype], **({"shape": list(output.shape)} if has_graph or output.shape else {})}
    test = {"op": op, "inputs": [each.keys() for each in inputs], "attrs": attrs, "outputs": [stated]}
    if any(each.values is None for each in inputs):
        unused = "" if output.values is None else ", and only the shape of its result is checked"
        reading.notice(f"{reading.target}: inputs that it does not hold are random{unused}")
    elif output.values is not None and not is_float(output.dtype):
        test |= {"expect": [{"values": output.values}], "tolerance": "exact"}
    return test
