"""The keys of a suite file, with their types and descriptions. The JSON Schema for editors is made from these."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetJsonSchemaHandler, TypeAdapter
from typing_extensions import TypeAliasType

from opvet.core.data import Order, SpecialPlace
from opvet.core.layouts import Layout

FORMAT = 1
DATA_BY_NAME: dict[str, dict[str, Any]] = {
    "uniform": {"uniform": [-1, 1]},
    "normal": {"normal": [0, 1]},
    "log_uniform": {"log_uniform": [1e-3, 1e3], "signed": True},
    "sparse": {"sparse": 0.9},
    "special": {"special": True},
}


@dataclass(frozen=True, eq=False)
class Later:
    """The type of a value that is checked later, once its `$variables` are filled in or by a parser of its own."""

    form: Any

    def __get_pydantic_json_schema__(self, _: Any, handler: GetJsonSchemaHandler) -> Any:
        # As an item of a list, since pydantic would write out a definition that stands alone.
        return handler(TypeAdapter(list[self.form]).core_schema)["items"]  # type: ignore[name-defined]


def key(description: str, default: Any = None, **options: Any) -> Any:
    """With a default of `...` the key is required."""
    return Field(default, description=description, **options)


T = TypeVar("T")
OneOrMore = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
ByNameOrPosition = dict[str, T] | list[T] | None
Number = int | float
Pair = Annotated[list[Number], Field(min_length=2, max_length=2)]
Limit = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Shape = list[Annotated[int, Field(ge=0)] | str] | str | None
Rows = OneOrMore[str | dict[str, Any] | None]
# The JSON Schema fills these in, as they depend on the plugins or have many spellings.
OpName = TypeAliasType("OpName", str)
DTypeName = TypeAliasType("DTypeName", str)
Source = TypeAliasType("Source", dict[str, Any])
Op = Annotated[str, Later(OpName)]
DType = Annotated[str, Later(DTypeName)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class QuantizedSpec(Strict):
    scale: str = key("The input that takes each block's scale.", ...)
    zero_point: str | None = key("The input that takes each block's zero point.")
    tensor_scale: str | None = key("The input that scales the scales.")
    block: list[Annotated[int, Field(gt=0)]] | None = key("Its size along each axis.")


class DataSpec(Strict):
    uniform: Pair | None = key("[low, high]")
    normal: Pair | None = key("[mean, standard deviation]")
    log_uniform: Pair | None = key("[low, high], both positive")
    integers: Annotated[list[int], Field(min_length=2, max_length=2)] | None = key("[low, high], whole numbers")
    constant: Number | bool | None = key("One value everywhere.")
    choice: Annotated[list[Number], Field(min_length=1)] | None = key("Values to pick from.")
    scale: Number = key("Multiplies what is drawn.", 1)
    offset: Number = key("Is added to what is drawn.", 0)
    signed: bool = key("Gives each value a random sign.", False)
    sparse: Share = key("The share of elements that are zero.", 0)
    special: list[Number] | bool = key("Mixes in the type's special values, or those listed.", False)
    special_share: Share = key("The share of elements that are special.", 0.25)
    special_at: SpecialPlace = key("Where they go: runs in each row, or whole rows.", "random")
    outliers: Annotated[float, Field(gt=0, allow_inf_nan=False)] = key("Multiplies one channel in 64.", 1)
    order: Order | None = key("Sorts each row.")
    patches: bool = key("Zero but for the ends and where an index would wrap; for huge tensors.", False)
    unused_after: str | None = key("The input with each sample's length, past which the tokens are poison.")
    quantized: Annotated[Any, Later(str | QuantizedSpec | None)] = key(
        "Quantises the drawn values, and works out the inputs named."
    )


class ToleranceSpec(Strict):
    ulp: Limit | None = key("Units in the last place of the output's type.")
    rtol: Limit | None = key("Relative to each expected value.")
    atol: Limit | None = key("Absolute; adds to rtol.")
    norm: Limit | None = key("The error's norm over the expected tensor's.")


_ToleranceText = Annotated[str, Field(pattern="[=:]|^(Auto|AUTO|Exact|EXACT)$")]
WrittenTolerance = Annotated[Any, Later(Literal["auto", "exact"] | ToleranceSpec | _ToleranceText | None)]
WrittenData = Annotated[Any, Later(Literal[*DATA_BY_NAME] | DataSpec | None)]


class _TensorSpec(Strict):
    dtype: DType | None = key("In place of the type that the test gives it.")
    shape: Annotated[Any, Later(Shape)] = key("Sizes, or expressions of the test's variables.")


class ValuesSpec(_TensorSpec):
    values: Any = key("Flat or nested.")
    file: str | None = key("A .npy, .pb or .json file, relative to this one.")


class InputSpec(ValuesSpec):
    data: WrittenData = key("How its values are drawn.")
    constant: bool = key("A weight, known before the run.", False)
    layout: Layout | None = key("How it lies in memory.")


class OutputSpec(_TensorSpec):
    layout: Layout | None = key("How it lies in memory.")
    tolerance: WrittenTolerance = key("In place of the test's.")


Input = TypeAliasType("Input", InputSpec | Shape)
Output = TypeAliasType("Output", OutputSpec | str | None)


class OverrideSpec(Strict):
    backend: OneOrMore[str] = key("Only on these backends.", [])
    dtype: OneOrMore[DType] = key("Only for these types.", [])
    output: str | None = key("Only for this output.")
    where: str | bool | None = key("Only where this holds.")
    tolerance: WrittenTolerance = key("In place of the test's.", ...)
    reason: str = key("Shown with each result.", "")


class StepSpec(Strict):
    op: Op = key("An operator that has a reference.", ...)
    inputs: Annotated[Any, Later(str | ByNameOrPosition[str | None])] = key(
        "Names of inputs and of earlier results; _ is the step before."
    )
    attrs: Annotated[Any, Later(dict[str, Any] | None)] = key("By ONNX name.")
    output: Annotated[Any, Later(str | ByNameOrPosition[str | None])] = key(
        "A name for the result; for several, a list in ONNX order or a mapping."
    )
    dtype: Annotated[Any, Later(DTypeName | ByNameOrPosition[DTypeName | None])] = key(
        "The result's type; for several, a list in ONNX order or a mapping."
    )


class GradSpec(Strict):
    inputs: list[str] | None = key("Default: all that have gradients.")
    cotangents: dict[str, Annotated[Any, Later(InputSpec)]] | None = key("By output: data, values, a file or a layout.")
    lower: bool = key("Gives a backend without gradients a forward operator.", False)


class TestSpec(Strict):
    name: str | None = key("Part of each case's id. Default: the operator's.")
    suite: str | None = key("In place of the file's.")
    description: str | None = key("For the reader.")
    op: Op | None = key("An ONNX operator, or one that a plugin registers.")
    opset: Annotated[Any, Later(Annotated[int, Field(ge=1)] | None)] = key("Pins the opset.")
    dtype: Annotated[Any, Later(OneOrMore[DTypeName | None])] = key("The operator's main type. A list sweeps.")
    shapes: Annotated[Any, Later(Rows)] = key("A shape set's name, or rows of variables.")
    matrix: dict[str, Any] | None = key("Variables; every combination is a case.")
    pairwise: bool = key("Takes only enough of the matrix and dtypes for any two values to meet.", False)
    where: OneOrMore[str | bool] = key("Keeps the combinations for which this holds.", [])
    inputs: Annotated[Any, Later(ByNameOrPosition[Input])] = key(
        "By ONNX name, or a list in ONNX order. A bare list is a shape."
    )
    data: WrittenData = key("How the main inputs are drawn.")
    layout: Annotated[Any, Later(OneOrMore[Layout | None])] = key(
        "How the drawn inputs lie in memory. A list has one for each."
    )
    attrs: Annotated[Any, Later(dict[str, Any] | None)] = key("By ONNX name. They never sweep.")
    steps: Annotated[Any, Later(Annotated[list[OpName | StepSpec], Field(min_length=1)] | None)] = key(
        "A fused kernel, as a chain of operators."
    )
    outputs: Annotated[Any, Later(ByNameOrPosition[Output])] = key(
        "Asks for optional outputs, or sets their type or tolerance."
    )
    grad: Annotated[Any, Later(bool | list[str] | GradSpec | None)] = key(
        "Asks for gradients too: true, or the inputs' names."
    )
    precision: Annotated[Any, Later(str | None)] = key("A reduced precision that any backend may use, such as tf32.")
    expect: Annotated[Any, Later(ValuesSpec | ByNameOrPosition[ValuesSpec | None])] = key(
        "Judged against, in place of the reference."
    )
    tolerance: WrittenTolerance = key("Default: auto, which follows from error analysis.")
    overrides: list[Annotated[Any, Later(OverrideSpec)]] | None = key("Tolerances for some cases. The last match wins.")
    unsupported: str | None = key("Why no backend can be asked.")
    from_: Annotated[Any, Later(Source)] = key("Takes the cases from a file in another format.", alias="from")


class SuiteSpec(Strict):
    format: Annotated[int, Later(Literal[1])] = key("The version of these keys.", FORMAT)
    suite: str | None = key("The start of each case's id. Default: the file's name.")
    description: str | None = key("For the reader.")
    optional: bool = key("A run of several targets may pass though the backend lacks this whole suite.", False)
    include: OneOrMore[str] = key("Files whose shape sets to use; opvet:shapes/NAME.yaml is built in.", [])
    defaults: Annotated[dict[str, Any], Later(TestSpec)] | None = key("Keys for every test.")
    shape_sets: dict[str, Annotated[Any, Later(Rows)]] | None = key("Named rows of variables.")
    tests: list[Annotated[Any, Later(TestSpec)]] | None = key("Each gives one case or more.")
