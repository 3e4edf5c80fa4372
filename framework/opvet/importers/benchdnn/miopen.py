"""MIOpenDriver's convolutions as benchdnn's options and descriptor."""

import re

from opvet.core.errors import InvalidCase, require, suggest

_TYPES = {"conv": "f32", "convfp16": "f16", "convbfp16": "bf16", "convint8": "s8:s8:s32"}
# Each flag's letter and default.
_FLAGS = {
    **{"batchsize": "n100", "in_channels": "c3", "out_channels": "k32", "group_count": "g1", "spatial_dim": "_2"},
    **{"in_d": "!32", "in_h": "H32", "in_w": "W32", "fil_d": "@3", "fil_h": "y3", "fil_w": "x3"},
    **{"pad_d": "$0", "pad_h": "p0", "pad_w": "q0", "pad_val": "r0", "pad_mode": "zdefault"},
    **{"conv_stride_d": "#1", "conv_stride_h": "u1", "conv_stride_w": "v1"},
    **{"dilation_d": "^1", "dilation_h": "l1", "dilation_w": "j1"},
    **{"trans_output_pad_d": "%0", "trans_output_pad_h": "Y0", "trans_output_pad_w": "X0"},
    **{"in_layout": "Iany", "fil_layout": "fany", "out_layout": "Oany", "mode": "mconv", "forw": "F0", "bias": "b0"},
}
_HARNESS = {"iter": "i", "verify": "V", "verification_cache": "C", "time": "t", "wall": "w", "search": "s"}
_HARNESS |= {"printconv": "P", "dump_output": "o", "solution": "S", "gpualloc": "G", "gpubuffer_check": "~"}
_NAMES = {key: name for name, text in (_FLAGS | _HARNESS).items() for key in (f"--{name}", f"-{text[0]}")}


def words(arguments: list[str]) -> list[str] | str:
    """`arguments` follow `MIOpenDriver`."""
    if arguments[0] not in _TYPES:
        return f"MIOpen's {arguments[0]}"
    flags = {name: text[1:] for name, text in _FLAGS.items()}
    require(len(arguments) % 2, "each of MIOpenDriver's flags takes a value")
    for flag, value in zip(arguments[1::2], arguments[2::2], strict=True):
        if flag not in _NAMES:
            raise InvalidCase(f"opvet does not know MIOpenDriver's flag {flag[:40]}{suggest(flag, _NAMES)}")
        flags[_NAMES[flag]] = value

    def number(name: str) -> int:
        require(re.fullmatch("[0-9]{1,12}", flags[name]), f"--{name} takes a whole number, not '{flags[name][:40]}'")
        return int(flags[name])

    require(flags["mode"] in ("conv", "trans"), "--mode is conv or trans")
    require(flags["pad_mode"] in ("default", "valid", "same"), "--pad_mode is default, valid or same")
    require(number("spatial_dim") in (2, 3), "--spatial_dim is 2 or 3")
    require(number("forw") < 8, "--forw adds up 1 (forward), 2 (backward data) and 4 (backward weights)")
    require(not number("pad_val"), "opvet pads only with zeros, so --pad_val must be 0")
    groups, is_transposed = number("group_count"), flags["mode"] == "trans"
    descriptor = f"g{groups}" * (groups != 1)
    descriptor += f"mb{number('batchsize')}ic{number('in_channels')}oc{number('out_channels')}"
    for axis in "dhw"[-number("spatial_dim") :]:
        names = ("in", "fil", "conv_stride", "dilation", "pad", "trans_output_pad")
        size, kernel, stride, dilation, pad, extra = (number(f"{name}_{axis}") for name in names)
        require(stride and dilation, "strides and dilations start from 1")
        if flags["pad_mode"] != "default":
            message = "opvet reads --pad_mode only for a plain convolution without dilation"
            require(not is_transposed and dilation == 1, message)
            pad = max(kernel - (size % stride or stride), 0) // 2 if flags["pad_mode"] == "same" else 0
        extent = (kernel - 1) * dilation + 1
        output = (
            (size - 1) * stride + extent - 2 * pad + extra if is_transposed else (size + 2 * pad - extent) // stride + 1
        )
        require(output > 0, f"these sizes leave no output along {axis}")
        keys = {"i": size, "o": output, "k": kernel, "s": stride, "d": dilation - 1, "p": pad}
        descriptor += "_" + "".join(f"{key}{axis}{value}" for key, value in keys.items())

    dtype = _TYPES[arguments[0]]
    passes = ("FWD_B", "BWD_D", "BWD_WB") if number("bias") else ("FWD_D", "BWD_D", "BWD_W")
    asked = number("forw") or (1 if ":" in dtype else 7)
    tags = {"stag": "in_layout", "wtag": "fil_layout", "dtag": "out_layout"}
    for name in tags.values():
        require(flags[name].isascii() and flags[name].isalnum(), f"--{name} reads like NCHW or NHWC")
    return [
        "--deconv" if is_transposed else "--conv",
        f"--dt={dtype}",
        f"--dir={','.join(each for bit, each in enumerate(passes) if asked >> bit & 1)}",
        *(f"--{tag}={flags[name].lower()}" for tag, name in tags.items() if flags[name] != "any"),
        descriptor,
    ]
