"""What passes between opvet and a program, over pipes or in files. docs/other-languages.md defines it.

The program gets a case's whole memory, with its bands of poison, and gives it back. So it needs no checks of its own.
"""

import re
from collections.abc import Callable, Sequence

import xxhash

from opvet.core.case import Case
from opvet.core.errors import Unsupported
from opvet.core.guards import Guarded
from opvet.native.description import INTERFACE, described
from opvet.numerics.formats import Array

# Exported folders hold this layout, so it cannot change without a new format.
_BAND, _ALIGNMENT = 256, 64
_LONGEST_LINE = 1 << 12
_GREETING = re.compile(rb"opvet (\d{1,9})(?: ([^\r]*))?")


class ProtocolError(Exception):
    """What the program wrote is not a reply."""


class KernelError(Exception):
    """The kernel itself reported a failure."""


class Ended(ProtocolError):
    def __init__(self, message: str, *, is_mid_reply: bool) -> None:
        super().__init__(message)
        self.is_mid_reply = is_mid_reply


class Memory:
    """A case's tensors in one block, each between two bands."""

    def __init__(self, case: Case, inputs: Sequence[Array | None], *, strided_outputs: bool = False) -> None:
        self.outputs = [Guarded(tensor, keeps_layout=strided_outputs) for tensor in case.outputs]
        self._tensors = [Guarded(tensor, x) for tensor, x in zip(case.inputs, inputs, strict=True) if tensor]
        self._tensors += self.outputs
        self._bands, offsets, self.size = [], [], 0
        for tensor in self._tensors:
            before = _BAND + tensor.misalignment
            after = _BAND + -(before + tensor.span) % _ALIGNMENT
            self._bands.append((before, after))
            offsets.append(self.size + before + tensor.origin)
            self.size += before + tensor.span + after
        self.description = described(case, self._tensors, offsets)

    def image(self, turn: int = 0) -> list[bytes]:
        return [tensor.image(*self._bands[number], number, turn) for number, tensor in enumerate(self._tensors)]

    def request(self, turn: int = 0) -> tuple[bytes, bytes]:
        """Its tag, and all of it."""
        body = b"".join((self.description, b"\n", *self.image(turn)))
        tag = tag_of(body)
        return tag, b"case %s %d\n%s" % (tag, self.size, body)

    def check(self, returned: memoryview) -> None:
        start = 0
        for tensor, (before, after) in zip(self._tensors, self._bands, strict=True):
            stop = start + before + tensor.span + after
            tensor.check(returned[start:stop])
            start = stop


def tag_of(body: bytes | memoryview) -> bytes:
    """It ties a reply to its request, and shows that a stored request is whole."""
    return xxhash.xxh3_64_hexdigest(body).encode()


class Replies:
    """Reads what a program writes. `more(is_mid_reply)` gives the next bytes, and none at the end."""

    def __init__(self, more: Callable[[bool], bytes]) -> None:
        self._more = more
        self.unread = b""

    def greeting(self) -> str:
        """What the program says of itself."""
        line = self._line(f"`opvet {INTERFACE}`")
        if (found := _GREETING.fullmatch(line)) is None:
            raise ProtocolError(f"it wrote {shown(line)} in place of `opvet {INTERFACE}`; {_advice(line)}")
        if int(found[1]) != INTERFACE:
            raise ProtocolError(f"it has interface {int(found[1])}, and this opvet knows only {INTERFACE}")
        return (found[2] or b"").decode(errors="replace").strip()

    def reply(self, tag: bytes, size: int) -> tuple[memoryview, str | None]:
        """The memory and the declared precision. Raises Unsupported or KernelError if the reply says so."""
        line = self._line("its reply")
        word, given, text, *_ = (*line.split(b" ", 2), b"", b"")
        if word not in (b"ok", b"unsupported", b"error") or not re.fullmatch(b"[0-9a-f]{16}", given):
            raise ProtocolError(f"it wrote {shown(line)} in place of its reply; {_advice(line)}")
        if given != tag:
            raise ProtocolError("its reply is to another request")
        said = text.decode(errors="replace").strip()
        if word != b"ok":
            raise Unsupported(said) if word == b"unsupported" else KernelError(said or "it gives no reason")
        ending = b"end %s\n" % tag
        parts, count, last = [self.unread], len(self.unread), self.unread[-len(ending) :]
        while count < size + len(ending) and last != ending and (part := self._more(True)):
            parts.append(part)
            count, last = count + len(part), (last + part[-len(ending) :])[-len(ending) :]
        data = b"".join(parts)
        if data.startswith(ending, size):
            self.unread = data[size + len(ending) :]
            return memoryview(data)[:size], said or None
        if (length := data.find(ending)) >= 0:
            raise ProtocolError(f"its reply holds {length:,} bytes of memory, and must hold all {size:,}")
        if count < size + len(ending):
            raise Ended(f"its reply stops after {count:,} of {size + len(ending):,} bytes", is_mid_reply=True)
        raise ProtocolError(f"its reply has no `end` after {size:,} bytes; did it print while it replied?")

    def _line(self, awaited: str) -> bytes:
        while (end := self.unread.find(b"\n", 0, _LONGEST_LINE)) < 0:
            if len(self.unread) >= _LONGEST_LINE:
                return self.unread
            if not (part := self._more(False)):
                written = f", having written only {shown(self.unread)}" if self.unread else ""
                raise Ended(f"it ended before {awaited}{written}", is_mid_reply=bool(self.unread))
            self.unread += part
        line, self.unread = self.unread[:end], self.unread[end + 1 :]
        return line


def shown(written: bytes) -> str:
    return repr(written[:120].decode(errors="replace"))


def _advice(line: bytes) -> str:
    if line.endswith(b"\r"):
        return "a terminal or text mode is changing the line ends, so use `ssh -T`, `adb shell -T` or binary mode"
    return "standard output is for replies alone, so print to standard error"
