"""The types in which every built-in operator is written."""

from typing import Any

from opvet.core.case import Case, Tensor
from opvet.core.data import Data
from opvet.core.draw import Draw
from opvet.core.errors import require
from opvet.core.operator import Operator
from opvet.numerics.expected import Expected
from opvet.numerics.formats import Array, DType, Shape
from opvet.numerics.tiles import Tiles

__all__ = ["Array", "Case", "DType", "Data", "Draw", "Expected", "Operator", "Shape", "Tensor", "Tiles", "require"]

Test = dict[str, Any]  # as a suite would write it
