"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

if TYPE_CHECKING:
    from opvet.runner.request import Request

Targets = Annotated[
    list[str],
    Argument(metavar="TARGET...", help="A suite file, a folder, a built-in suite's name, or an outside file."),
]
Backends = Annotated[
    list[str] | None,
    Option("--backend", "-b", metavar="NAME[:key=value,...]", help="A backend to test. Default: every usable one."),
]
Plugins = Annotated[list[str] | None, Option("--plugin", metavar="FILE.py", help="Load a plugin from a file.")]
Keyword = Annotated[str | None, Option("-k", metavar="EXPR", help="Only cases whose id matches, as in pytest.")]
Cases = Annotated[list[str] | None, Option("--case", metavar="ID", help="Only the case with this id.")]
Dtypes = Annotated[list[str] | None, Option("--dtype", metavar="T", help="Use this dtype in place of each test's.")]
Ops = Annotated[
    list[str] | None, Option("--op", metavar="NAME", help="Only this operator; for an outside file, what it holds.")
]
Dims = Annotated[list[str] | None, Option("--dim", metavar="NAME=SIZE", help="The size of a model's symbolic axis.")]
Seed = Annotated[int, Option("--seed", metavar="N", help="With a case's id, decides its data.")]
ToleranceSpec = Annotated[
    str | None,
    Option(
        "--tolerance", metavar="SPEC", help="auto, exact, ulp=4, rtol=1e-3,atol=1e-5 or norm=1e-4; beats the suite's."
    ),
]
Reference = Annotated[str | None, Option("--reference", metavar="BACKEND", help="Compare with this backend's outputs.")]
Jobs = Annotated[int | None, Option("--jobs", "-j", metavar="N", help="Worker processes. Default: one per core.")]
Timeout = Annotated[
    float, Option("--timeout", metavar="SECONDS", help="For a backend to compute one case; 0 is no limit.")
]
Known = Annotated[
    str | None, Option("--known", metavar="FILE", help="Expected failures: a file, or opvet:onnxruntime.")
]
MinChecked = Annotated[
    str | None, Option("--min-checked", metavar="PERCENT", help="Exit with 1 if a smaller share is checked.")
]
UpdateKnown = Annotated[bool, Option("--update-known", help="Make the --known file agree with this run.")]
HtmlFile = Annotated[Path | None, Option("--html", metavar="FILE", help="Write the results as one web page.")]
JsonFile = Annotated[Path | None, Option("--json", metavar="FILE", help="Write the results as JSON.")]
JunitFile = Annotated[Path | None, Option("--junit", metavar="FILE", help="Write the results as JUnit XML.")]


def request_of(context: Context, **others: Any) -> "Request":
    """Each of the command's parameters fills the request's field of the same name, if there is one."""
    from opvet.runner.request import Request

    given = {name: value for name, value in context.params.items() if name in Request.__dataclass_fields__}
    return Request.of(**given | others)
