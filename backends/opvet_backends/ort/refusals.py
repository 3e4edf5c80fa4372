"""Tells what ONNX Runtime does not offer from what it gets wrong: by its status, and failing that by its words."""

import re

import opvet

_NOT_IMPLEMENTED = "[ONNXRuntimeError] : 9 : "
# These come with the status that any failure has.
_NO_KERNEL = re.compile(
    r"Provider type for \w+ node with name .* is not set|fallback to CPU EP has been explicitly disabled"
    r"|Failed to find kernel for|is not a registered function/op|No Op registered|is deprecated in domain_version"
    r"|is under development and support for this is limited|only \*guarantees\* support"
    r"|MLDataType for: \S+ is not currently registered"
)
_OPERATOR = re.compile(r"(?:an implementation|find kernel|Provider type) for (?:[\w.]+\.)?(\w+)")
# A kernel was chosen, and then says that it lacks this variant.
_STATED_LIMIT = re.compile(
    r"\w+ data type is not supported with .*|Unsupported value attribute datatype.*"
    r"|Pad should be smaller than kernel|fmod attribute must be true.*"
    r"|Batchwise recurrent operations \(layout == 1\) are not supported|\w+ operator does not support double yet"
    # The CUDA provider's:
    r"|Unsupported quantization type|element_type \d+ not implemented for .*|saturate_=False is only supported .*"
    r"|Cast from \w+ to \w+ must define saturate|Training mode does not support .*|softmax_precision must be .*"
    r"|cudnn LRN only supports .*|NHWC antialias resize is not supported .*"
)
_NO_MEMORY = re.compile(
    r"Failed to allocate memory|Available memory of|out of memory|_STATUS_\w*ALLOC\w*_FAILED|resource allocation failed"
)


def is_type_error(error: Exception) -> bool:
    return "Type Error" in str(error)


def lacks_kernel(error: Exception) -> bool:
    """For an error from loading a model."""
    return str(error).startswith(_NOT_IMPLEMENTED) or bool(_NO_KERNEL.search(str(error)))


def operator_named(error: Exception) -> str | None:
    found = _OPERATOR.search(str(error))
    return found[1] if found else None


def raise_if_known(error: Exception, provider: str) -> None:
    """For an error from a kernel that was chosen, while it is made or while it runs."""
    text = str(error)
    if provider != "CPUExecutionProvider" and _NO_MEMORY.search(text):
        raise opvet.OutOfMemory(text) from None
    if limit := _STATED_LIMIT.search(text):
        raise opvet.Unsupported(f"{provider} refuses it: {limit[0]}") from None
    if text.startswith(_NOT_IMPLEMENTED) and not operator_named(error):
        raise opvet.Unsupported(f"{provider} refuses it: {text.rpartition('Status Message: ')[2].strip()}") from None
