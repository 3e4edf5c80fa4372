"""benchdnn's format tags and strides as opvet's layouts."""

import itertools
import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from opvet.core.errors import require
from opvet.core.layouts import axis_order

_AXES = string.ascii_lowercase
_MEANINGS = ("ncdhw", "goidhw", "tnc")  # the order of the axes in tags such as nhwc and ohwi


class Layouts(NamedTuple):
    src: str | None = None
    wei: str | None = None  # of the second operand
    dst: str | None = None


ROW_MAJOR = Layouts()


class Ranks(NamedTuple):
    src: int
    wei: int
    dst: int


class Unknown(Exception):
    """No layout of opvet's has this order."""


def _order(tag: str, rank: int) -> list[int]:
    """From the slowest axis to the fastest."""
    if not re.fullmatch("[a-z]+", tag):
        raise Unknown
    for meaning in _MEANINGS:
        if set(tag) <= set(meaning) and not set(tag) <= set(_AXES[:12]):
            tag = "".join(_AXES[[each for each in meaning if each in tag].index(letter)] for letter in tag)
    if "x" in tag:
        tag = "".join(letter for letter in tag if letter == "x" or letter in _AXES[:rank])
        tag = tag.replace("x", "".join(letter for letter in _AXES[:rank] if letter not in tag))
    if len(tag) == rank + 1 and tag.startswith("ab"):  # grouped weights, whose first two axes are one in ONNX
        return [_AXES.index(letter) - 1 for letter in tag[1:]]
    return [_AXES.index(letter) for letter in tag]


def _layout(order: list[int], rank: int) -> str | None:
    if order == sorted(order):
        return None
    for layout in ("channels_last", "transposed", "permuted"):
        if order == axis_order(layout, rank):
            return layout
    raise Unknown


def of_tag(tag: str, rank: int) -> str | None:
    return None if tag in ("", "any", "undef", "x", "grouped") else _layout(_order(tag, rank), rank)


def _of_strides(text: str, rank: int) -> str | None:
    """The order is kept. Rows with gaps get opvet's own gaps."""
    require(re.fullmatch("[0-9]{1,15}(x[0-9]{1,15})*", text), f"strides read like 64x1, not '{text[:40]}'")
    strides = list(map(int, text.split("x")))
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    return _layout(order, rank) or ("strided" if strides[-1] > 1 else "pitched")


def _fields(option: str, value: str) -> dict[str, str]:
    parts = value.split(":")
    if option == "strides":
        return dict(zip(("src", "wei", "dst") if len(parts) > 2 else ("src", "dst"), parts, strict=False))
    if option == "tag":
        return {"src": parts[0], "dst": parts[-1]}
    return dict(zip({"stag": ("src", "wei"), "wtag": ("wei",), "dtag": ("dst",)}[option], parts, strict=False))


def variants(
    lists: Mapping[str, Sequence[str]], ranks: Ranks, notice: Callable[[str], None]
) -> Iterator[tuple[dict[str, str], Layouts]]:
    """Each distinct combination, with the options that tell it from the first."""
    choices = []
    for option, values in sorted(lists.items()):
        distinct: dict[tuple[tuple[str, str], ...], str] = {}
        for value in values:
            distinct.setdefault(tuple(_layouts(option, value, ranks, notice)), value)
        choices.append([({option: value} if i else {}, found) for i, (found, value) in enumerate(distinct.items())])
    for chosen in itertools.product(*choices):
        shown = {option: value or "any" for options, _ in chosen for option, value in options.items()}
        yield shown, Layouts(**dict(pair for _, found in chosen for pair in found))


def _layouts(option: str, value: str, ranks: Ranks, notice: Callable[[str], None]) -> Iterator[tuple[str, str]]:
    for role, text in _fields(option, value).items():
        try:
            rank = getattr(ranks, role)
            if text and rank and (layout := (_of_strides if option == "strides" else of_tag)(text, rank)):
                yield role, layout
        except Unknown:
            notice("where benchdnn's tag is blocked, or has an order that no layout has, the tensor is row-major")
