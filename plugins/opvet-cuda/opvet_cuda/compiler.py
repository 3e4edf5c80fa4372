"""Compiles a kernel, which needs no GPU. CuPy's own compiler would add -ftz=true, and nvcc does not."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any


class CompileError(Exception):
    """Holds the compiler's own message."""


def architecture_of(capability: str) -> str:
    """From Hopper on, instructions such as wgmma exist only in code that is built for that very GPU."""
    return f"sm_{capability}{'a' * (int(capability) >= 90)}"


def compile_kernel(
    source: str, path: Path, name: str, architecture: str, options: Sequence[str] = ()
) -> tuple[bytes, str]:
    """The machine code, and the symbol in it of the kernel `name`. Includes are looked for beside `path`.

    NVRTC is tried first, as it is several times quicker and needs no host compiler. It knows no host code or headers.
    """
    flags = [f"-I{path.parent}", *options]
    if not any(flag.startswith(("-arch", "--gpu-architecture", "-gencode", "--generate-code")) for flag in options):
        flags.append(f"-arch={architecture}")
    try:
        return _with_nvrtc(source, path, name, flags)
    except CompileError as error:
        if (nvcc := _find_nvcc()) is None:
            raise CompileError(
                f"{error}\nThat is from NVRTC. Host code needs nvcc: install opvet-cuda[cuda13]"
            ) from None
        return _with_nvcc(nvcc, source, path, name, flags, error)


def _find_nvcc() -> str | None:
    """The one from pip matches the other libraries from pip."""
    files = (file for found in distributions(name="nvidia-cuda-nvcc") for file in found.files or ())
    return next((str(file.locate()) for file in files if file.name in ("nvcc", "nvcc.exe")), shutil.which("nvcc"))


def _with_nvcc(
    nvcc: str, source: str, path: Path, name: str, flags: Sequence[str], earlier: CompileError
) -> tuple[bytes, str]:
    # The pointer instantiates a template, and its value in the PTX is the kernel's symbol.
    quoted = json.dumps(str(path), ensure_ascii=False)
    text = f"#line 1 {quoted}\n{source}\n__device__ void* opvet_kernel = (void*){name};\n"
    with tempfile.TemporaryDirectory() as folder:
        # nvcc hands its arguments to a shell, so the kernel's folder reaches it by a link with a plain name.
        file, beside = Path(folder, "kernel.cu"), Path(folder, "beside")
        file.write_text(text, encoding="utf-8")
        try:
            beside.symlink_to(path.parent.absolute(), target_is_directory=True)
        except OSError:
            beside = path.parent
        command = [nvcc, "-cubin", "--keep", "--keep-dir", folder, f"-I{beside}", *flags[1:], str(file)]
        command += ["-o", str(file.with_suffix(".out"))]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            said = (done.stderr + done.stdout).strip().replace(str(beside), str(path.parent))
            # If nvcc never got to the source, as without a host compiler, NVRTC's message may be the useful one.
            has_read = re.search(r"\(\d+\): (catastrophic )?error|:\d+: (fatal )?error|ptxas", said)
            raise CompileError(
                f"{name} does not compile:\n{said}" if has_read else f"{earlier}\nnvcc failed too: {said}"
            )
        (symbol,) = re.findall(r"opvet_kernel = (\w+);", next(Path(folder).glob("*.ptx")).read_text("utf-8", "replace"))
        return file.with_suffix(".out").read_bytes(), symbol


def _with_nvrtc(source: str, path: Path, name: str, options: Sequence[str]) -> tuple[bytes, str]:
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

    folders = map(find_nvidia_header_directory, ("cudart", "cccl"))
    flags = [*options, *(f"-I{folder}" for folder in folders if folder)]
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
