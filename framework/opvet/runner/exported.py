"""Folders from `opvet export` as targets."""

from collections.abc import Iterable, Iterator

from opvet.core.errors import UsageError
from opvet.core.job import Job
from opvet.core.tolerance import Rule
from opvet.native.description import Json
from opvet.native.vectors import Vectors
from opvet.numerics.formats import NAMES
from opvet.suite.jobs import Settings
from opvet.suite.selection import Selection


def exported_jobs(folders: Iterable[Vectors], selection: Selection, settings: Settings) -> Iterator[Job]:
    """Their data is stored, so `--dtype` only selects."""
    dtypes = [NAMES[dtype] for dtype in selection.dtypes]

    def wants(entry: Json) -> bool:
        has_op = not selection.ops or entry["op"].lower() in selection.ops
        return has_op and (not dtypes or entry["dtype"] in dtypes) and selection.wants(entry["id"])

    for folder in folders:
        for job in folder.jobs(wants):
            is_stated = job.expect and all(values is not None for values in job.expect)
            for step in () if job.unsupported or is_stated else job.case.graph:
                if step.case.op not in settings.operators:
                    raise UsageError(f"{job.case.id} needs the operator {step.case.op}; name its file with --plugin")
            yield job if settings.tolerance is None else job._replace(rules=(Rule(settings.tolerance),))
