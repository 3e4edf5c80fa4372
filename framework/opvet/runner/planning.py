"""Turns a request's targets and filters into a plan."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from opvet.cases.mistakes import Invalid
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, UsageError, suggest
from opvet.core.job import Job
from opvet.native.vectors import Vectors, is_exported
from opvet.numerics.formats import NAMES
from opvet.runner.coverage import Ask
from opvet.runner.exported import exported_jobs
from opvet.runner.plugins import Registry
from opvet.runner.request import Request
from opvet.suite.expansion import Plan
from opvet.suite.importing import Importing
from opvet.suite.jobs import Settings
from opvet.suite.schema import parse_tolerance
from opvet.suite.selection import Selection, keyword_matcher
from opvet.suite.targets import read_targets
from opvet.suite.writing import without_blueprints


class Planner:
    def __init__(self, request: Request, registry: Registry, notices: list[str]) -> None:
        self.request, self.registry, self.notices = request, registry, notices
        self.asks: list[Ask] = []  # what the last plan was asked for by name

    def plan(
        self,
        targets: Sequence[str],
        *,
        to_run: bool = True,
        is_whole_run: bool = True,
        only: Iterable[str] | None = None,
    ) -> Plan:
        """Raises SuiteError with every mistake in the targets. Only a run needs something to compare with.

        `only` narrows the plan to those ids.
        """
        request = self.request
        try:
            tolerance = None if request.tolerance is None else parse_tolerance(request.tolerance)
            dtypes = tuple(dict.fromkeys(parse_dtype(name) for names in request.dtypes for name in names.split(",")))
        except (InvalidCase, Invalid) as error:
            raise UsageError(str(error)) from None
        importing = self.importing()
        keyword = keyword_matcher(request.keyword) if request.keyword else None
        selection = Selection(keyword, set(request.cases) or None, importing.ops, dtypes)
        can_compare = request.reference is not None or not to_run
        settings = Settings(self.registry.operators, request.seed, tolerance, has_reference_backend=can_compare)
        if only is not None:
            selection = selection._replace(ids=set(filter(selection.wants, only)))
        folders = {target: Vectors(target) for target in targets if is_exported(target)}
        tests, mistakes, by_target = read_targets([each for each in targets if each not in folders], importing)
        suites = {target: {test.origin.suite for test in own} for target, own in by_target.items()}
        optional = {target for target, own in by_target.items() if all(test.is_optional for test in own)}
        for target, folder in folders.items():
            # Results are kept by id, and these have the ids of the suites that they came from.
            for other in (other for other, names in suites.items() if names & folder.suites):
                raise UsageError(f"{target} and {other} hold cases of the same suite; run them one by one")
            suites[target] = folder.suites
        if request.inputs is not None and is_whole_run and not mistakes and not any(test.job for test in tests):
            raise UsageError("--inputs is for a model, and no target is an ONNX model's file")
        plan = Plan(tests, settings, selection, mistakes)
        plan.include(exported_jobs(folders.values(), selection, settings))
        for case_id in set(request.cases) - {job.case.id for job in plan} if request.cases and is_whole_run else ():
            everything = Plan(tests, settings, selection._replace(ids=None), [])
            raise UsageError(f"no case has the id '{case_id}'{suggest(case_id, everything.early_ids())}")
        self.asks = [
            *(Ask(target, "suite", sorted(names), target in optional) for target, names in suites.items()),
            *(Ask(f"--op {op}", "op", [op]) for op in importing.ops if op not in importing.operations),
            *(Ask(f"--dtype {NAMES[dtype]}", "dtype", [NAMES[dtype]]) for dtype in dtypes),
            *(Ask(case_id, "id", [case_id]) for case_id in request.cases),
        ]
        self.notices += [*dict.fromkeys(importing.notices), *plan.notices]
        return plan

    def imported(self, targets: Sequence[str]) -> tuple[list[dict[str, Any]], int]:
        """The tests of outside targets as YAML holds them, all checked, and how many cases they give."""
        cases, built = Counter[tuple[str, str]](), defaultdict[tuple[str, str], list[Job]](list)
        for job in self.plan(targets, to_run=False):
            cases[name := (job.origin.suite, job.origin.test)] += 1
            built[name] += [job] if job.case.steps else []
        importing = self.importing()
        tests: dict[tuple[str, str], dict[str, Any]] = {}
        for target in targets:
            if not (found := importing.find(target)):
                raise UsageError(f"{target} is in none of the formats {', '.join(self.registry.importers)}")
            tests |= {(keys["suite"], keys["name"]): keys for each in found for keys, *_ in importing.gather(each)}
        kept = {name: keys for name, keys in tests.items() if cases[name]}
        return [
            without_blueprints(keys, built[name], self.registry.operators) for name, keys in kept.items()
        ], cases.total()

    def importing(self) -> Importing:
        request, importers = self.request, self.registry.importers
        ops = tuple(dict.fromkeys(name.strip().lower() for names in request.ops for name in names.split(",")))
        known = [*(word for importer in importers.values() for word in importer.operations), *self.registry.operators]
        for name in {step for op in ops for step in op.split("+")} - {word.lower() for word in known}:
            if "." not in name:
                raise UsageError(f"--op: unknown operator '{name}'{suggest(name, known)}")
        dims = {}
        for text in (text for texts in request.dims for text in texts.split(",")):
            if not (match := re.fullmatch(r"\s*(\S.*?)\s*=\s*([0-9]{1,18})\s*", text)):
                raise UsageError(f"--dim {text}: write a name and a size, such as batch=8")
            dims[match[1]] = int(match[2])
        inputs = None if request.inputs is None else Path(request.inputs)
        return Importing(importers, ops, dims, self.registry.operators, inputs)
