"""Compiles a kernel with NVRTC, which needs no GPU. CuPy's own compiler would add -ftz=true, and nvcc does not."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opvet_cuda.launch import Argument

KERNELS = Path(__file__).with_name("kernels")


class CompileError(Exception):
    """Holds the compiler's own message."""


def checked_source(path: Path, name: str, arguments: Sequence["Argument"]) -> str:
    """The file, followed by assertions that the kernel's parameters match the arguments."""
    signature = f"opvet_signature<decltype({name})>"
    claims = {f"{signature}::count == {len(arguments)}": f"{name} does not take {len(arguments)} arguments"}
    for i, given in enumerate(arguments):
        claim = f"{signature}::takes({i}, '{given.kind}', {given.least}, {given.most})"
        claims[claim] = f"argument {i + 1} of {name} is {given.description}, which its parameter is not"
    return "\n".join(
        [
            path.read_text(encoding="utf-8-sig", errors="replace"),
            "",
            '#line 1 "the launch"',
            (KERNELS / "signature.cuh").read_text(encoding="utf-8"),
            *(f'static_assert({claim}, "{message}");' for claim, message in claims.items()),
        ]
    )


def compile_kernel(
    source: str, path: Path, name: str, architecture: str, options: Sequence[str] = ()
) -> tuple[bytes, str]:
    """The machine code, and the symbol in it of the kernel `name`. Includes are looked for beside `path`."""
    from cuda.bindings import nvrtc
    from cuda.pathfinder import find_nvidia_header_directory

    def result(status: Any, value: Any = None) -> Any:
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(f"NVRTC failed on {path.name} with {status.name}")
        return value

    def fetched(get_size: Any, get: Any) -> bytes:
        content = bytearray(result(*get_size(program)))
        result(*get(program, content))
        return bytes(content)

    folders = (path.parent, find_nvidia_header_directory("cudart"), find_nvidia_header_directory("cccl"))
    flags = [*(f"-I{folder}" for folder in folders if folder), *options]
    if not any(flag.startswith(("-arch", "--gpu-architecture")) for flag in options):
        flags.append(f"-arch={architecture}")
    program = result(*nvrtc.nvrtcCreateProgram(source.encode(), bytes(path), 0, [], []))
    try:
        result(*nvrtc.nvrtcAddNameExpression(program, name.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = fetched(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace")
            raise CompileError(f"{name} does not compile:\n{log.strip(chr(0)).strip() or status.name}")
        symbol = result(*nvrtc.nvrtcGetLoweredName(program, name.encode())).decode()
        return fetched(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), symbol
    finally:
        nvrtc.nvrtcDestroyProgram(program)
