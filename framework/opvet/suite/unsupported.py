"""A case that its test marks `unsupported`. No backend sees it, so it is taken as written, whatever its operator."""

from pathlib import Path
from typing import Any, NamedTuple

from opvet.cases.mistakes import Invalid, brief
from opvet.core.case import DEFAULT_OPSET, Case, Tensor
from opvet.core.errors import InvalidCase, require
from opvet.core.job import Job, Origin
from opvet.core.operator import Operator
from opvet.numerics.formats import FLOAT32, NAMES, DType
from opvet.suite.expressions import Variables
from opvet.suite.tensors import WrittenTensor, parse_shape

KEYS_AS_WRITTEN = ("unsupported", "op", "opset", "attrs", "inputs", "outputs")


class UnsupportedDraft(NamedTuple):
    operator: Operator
    dtype: str
    follows_dtype: bool
    case: Case
    reason: str

    def job(self, case_id: str, origin: Origin) -> Job:
        sources = (None,) * len(self.case.inputs)
        return Job(self.case._replace(id=case_id), origin, self.dtype, sources, unsupported=self.reason)


def unsupported_draft(
    keys: dict[str, Any], variables: Variables, dtype: DType | None, folder: Path
) -> UnsupportedDraft:
    """`keys` have their variables filled in."""
    op, opset, attrs = keys["op"], keys["opset"] or DEFAULT_OPSET, keys["attrs"] or {}
    require(isinstance(keys["unsupported"], str), "unsupported takes the reason, as text", "unsupported")
    require(isinstance(op, str), f"op is an operator's name, not {brief(op)}", "op")
    require(type(opset) is int, f"opset is a number, not {brief(opset)}", "opset")
    require(isinstance(attrs, dict), f"attrs is a mapping of names to values, not {brief(attrs)}", "attrs")
    main = FLOAT32 if dtype is None else dtype
    inputs, follows = _tensors(keys, "inputs", variables, main, folder)
    outputs, _ = _tensors(keys, "outputs", variables, main, folder)
    if not follows:
        main = next((tensor.dtype for tensor in inputs if tensor), main)
    case = Case("", op, opset, attrs, tuple(inputs), tuple(filter(None, outputs)))
    return UnsupportedDraft(Operator(op, None), NAMES[main], follows or not inputs, case, keys["unsupported"])


def _tensors(
    keys: dict[str, Any], key: str, variables: Variables, dtype: DType, folder: Path
) -> tuple[list[Tensor | None], bool]:
    """Those whose shape is stated, and whether any takes the test's dtype."""
    written = keys[key] or []
    require(isinstance(written, dict | list), f"expected a mapping by name, or a list, not {brief(written)}", key)
    tensors: list[Tensor | None] = []
    follows = False
    for name, value in written.items() if isinstance(written, dict) else enumerate(written):
        if key == "outputs":
            has_shape = isinstance(value, dict) and value.get("shape") is not None
            value = {"shape": value["shape"], "dtype": value.get("dtype")} if has_shape else None
        try:
            if value is None:
                tensors.append(None)
                continue
            given = WrittenTensor(value, folder)
            own, follows = dtype if given.dtype is None else given.dtype, follows or given.dtype is None
            shape = given.array(own, variables).shape if given.is_literal else parse_shape(given.shape, variables)
        except (InvalidCase, Invalid) as error:
            raise Invalid.of(error, key, name) from None
        tensors.append(Tensor(name if isinstance(name, str) else f"{key[:-1]}_{name}", own, shape, given.constant))
    return tensors, follows
