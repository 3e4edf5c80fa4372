"""Lines as people paste them, in benchdnn's own words: commands, `__REPRO:` lines and verbose logs."""

import itertools
import re
import shlex

from opvet.core.errors import InvalidCase, require
from opvet.importers.benchdnn import miopen, verbose
from opvet.importers.benchdnn.descriptors import OTHER_DRIVERS

_START = re.compile(
    r"(?P<verbose>\b(?:onednn|dnnl|mkldnn)_verbose,)"
    r"""|(?P<miopen>\bMIOpenDriver(?:\.exe)?["']?[ \t]+(?=[a-zA-Z]\w*[ \t]+-))"""
    r"""|(?P<command>\bbenchdnn(?:\.exe)?["']?[ \t]+(?=["']?-[-v]))"""
    r"|(?P<repro>__REPRO:[ \t]*|^[ \t]*(?:run|create):[ \t]+(?=--))"
)
_ENDS_COMMAND = re.compile(r"[|&;<>#]")


def _as_typed(line: str) -> str:
    """Without a terminal's colours, or a web page's no-break spaces."""
    return re.sub(r"\x1b\[[0-9;]*[mK]", "", line).replace("\N{NO-BREAK SPACE}", " ")


def is_pasted(line: str) -> bool:
    """Not if it is only in a comment. A root prompt looks like one, and so is not told from it."""
    start = _START.search(line := _as_typed(line))
    return start is not None and not re.search(r"(^|\s)#", line[: start.start()])


def translated(line: str) -> list[str] | str:
    """The line's words as a batch file would have them, or else the kind of problem that opvet passes over."""
    start = _START.search(line := _as_typed(line))
    assert start is not None
    rest = line[start.end() :].strip()
    if start["verbose"]:
        return verbose.words(rest)
    words = re.sub(r"\s\([0-9.]+ ms\)$", "", rest).split() if start["repro"] else _arguments(rest)
    if start["miopen"]:
        return miopen.words(words)
    if other := next((word[2:] for word in words if word[:2] == "--" and word[2:] in OTHER_DRIVERS.split()), None):
        return other
    require(any(word[:1] != "-" or word.startswith("--batch=") for word in words), "this line has no problem to run")
    # benchdnn's driver is conv unless the command names another.
    return ["--conv", *words]


def _arguments(text: str) -> list[str]:
    """As a shell would split them, up to a pipe or a redirection. A backslash stays, for the paths of Windows."""
    splitter = shlex.shlex(re.sub(r"\s\d>", " >", text), posix=True, punctuation_chars="|&;<>")
    splitter.whitespace_split, splitter.commenters, splitter.escape = True, "", ""
    try:
        return list(itertools.takewhile(lambda word: not _ENDS_COMMAND.match(word), filter(None, splitter)))
    except ValueError:
        raise InvalidCase("a quotation mark is not closed") from None
