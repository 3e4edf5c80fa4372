"""benchdnn's files as a list of descriptors, each with the options that are in force for it."""

import itertools
import math
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from opvet.cases import limits
from opvet.core.errors import InvalidCase, Mistake, SuiteError, require, suggest
from opvet.core.importer import Reading
from opvet.importers.benchdnn.descriptors import DRIVER_NAMES, LOOKS_LIKE_DESCRIPTOR, OTHER_DRIVERS
from opvet.importers.benchdnn.pasted import is_pasted, translated
from opvet.suite.decoding import read_text

_MOST_TOKENS = 500_000
_LONGEST_LINE = 100_000
_MOST_TITLES = 10
MOST_MISTAKES = 200
_TYPED = Path("<command>")
_HOLDS_ENTRY = re.compile(r"--[a-z_-]{1,40}=|ic\d+_?[a-z]{2}\d|\dx\d+:\d")
_LAYOUTS = "tag stag wtag dtag strides"
_STORAGE = "stat-tag inplace allow-enum-tags-only encoding"
_HARNESS = """
    attr-deterministic attr-precomputed-reductions attr-same-pd-check attr-scratchpad buffer-prefix canonical
    check-alg check-ref-impl cold-cache cpu-isa-hints ctx-exe ctx-init debug-check-ws engine execution-mode
    fast-ref fast-ref-gpu
    fix-times-per-prb global-impl global-skip-impl impl max-ms-per-prb mem-check memory-kind mode mode-modifier
    num-streams perf-template repeats-per-prb runtime-dims-masks skip-impl start stream-kind summary verbose"""
_LISTS = "alg alpha axis beta bia-dt bia-mask cfg ddt dir dt eps flags grouped mb p sdt ss-dt"
_KINDS = {name: names for names in (_LAYOUTS, _STORAGE, _HARNESS, _LISTS, OTHER_DRIVERS) for name in names.split()}


class Token(NamedTuple):
    text: str
    file: Path
    line: int


class Options(NamedTuple):
    lists: dict[str, tuple[str, ...]]  # an empty value is the default
    match: re.Pattern[str] | None = None
    driver: str | None = None  # from a switch such as --conv
    combinations: int = 1
    layouts: Mapping[str, tuple[str, ...]] = {}


class Script:
    """`problems` is the whole of a file and of the files that it names with `--batch`."""

    def __init__(self, reading: Reading, driver: str | None) -> None:
        self.problems: list[tuple[Token, Options]] = []
        self._reading, self._driver = reading, driver
        self._options = Options({})
        self._tokens: dict[Path, list[Token]] = {}
        self._located: dict[tuple[Path, str], tuple[Path, Path]] = {}
        self._steps = self._cases = 0
        if os.path.isfile(reading.target):
            self._run(reading.path, (reading.path.resolve(),))
        elif reading.target.split()[1:] or is_pasted(reading.target):
            self._tokens[_TYPED] = self._read(_TYPED, reading.target)
            self._run(_TYPED, ())
        else:
            self.problems.append((Token(reading.target, reading.path, 1), self._options))

    def _run(self, file: Path, chain: tuple[Path, ...]) -> None:
        if file not in self._tokens:
            self._tokens[file] = self._read(file, read_text(file))
        for token in self._tokens[file]:
            self._steps += 1
            try:
                if token.text.startswith("--batch="):
                    self._batch(token, chain)
                elif token.text.startswith("-"):
                    self._set(token.text)
                else:
                    self.problems.append((token, self._options))
                    self._cases += self._options.combinations
            except InvalidCase as error:
                self._reading.mistake(token.file, token.line, str(error), token.text)
                self._steps += 1000
            if self._steps > _MOST_TOKENS or self._cases > limits.IMPORTED_ENTRIES:
                message = f"the batch grows past {_MOST_TOKENS:,} words or {limits.IMPORTED_ENTRIES:,} cases here"
                raise SuiteError([Mistake(f"{token.file}:{token.line}", message)])

    def _batch(self, token: Token, chain: tuple[Path, ...]) -> None:
        name = token.text.removeprefix("--batch=")
        if (token.file, name) not in self._located:
            driver = self._options.driver or self._driver or "."
            earlier = [file.parent for file in self._tokens]
            folders = [token.file.parent, Path(), *earlier, token.file.parent / ".." / driver, Path("inputs", driver)]
            file = next((folder / name for folder in folders if os.path.isfile(folder / name)), None)
            if file is None:
                raise InvalidCase(f"there is no file '{name}' beside this one or in the working folder")
            self._located[token.file, name] = file, file.resolve()
        file, resolved = self._located[token.file, name]
        if resolved in chain or len(chain) >= limits.NESTING:
            cause = "includes this file in turn, which makes a cycle" if resolved in chain else "is nested too deep"
            raise SuiteError([Mistake(f"{token.file}:{token.line}", f"'{name}' {cause}", token.text)])
        self._steps += 3
        self._run(file, (*chain, resolved))

    def _set(self, text: str) -> None:
        written, equals, value = text.partition("=")
        name, options = written.removeprefix("--").replace("_", "-"), self._options
        kind = _KINDS.get(name)
        if name == "reset" or name in DRIVER_NAMES:
            self._options = Options({}, driver=name if name in DRIVER_NAMES else options.driver)
        elif kind is _LAYOUTS:
            require(equals, f"{written} takes its value after =, with no space")
            self._options = options._replace(layouts={**options.layouts, name: tuple(dict.fromkeys(value.split(",")))})
        elif kind is _STORAGE:
            self._reading.notice(f"benchdnn's {written} only picks how a tensor is stored, and is ignored")
        elif kind is _HARNESS or re.fullmatch(r"-v\d+", name):
            self._reading.notice(f"benchdnn's {written} changes no result, and is ignored")
        elif name == "match":
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._options = options._replace(match=re.compile(value) if value else None)
            except (re.error, OverflowError, RecursionError) as error:
                raise InvalidCase(f"--match takes a regular expression: {error}") from None
        else:
            require(kind is not OTHER_DRIVERS, f"opvet imports {', '.join(DRIVER_NAMES)}, but not {name}")
            if kind is not _LISTS and not name.startswith("attr-"):
                known = (f"--{each}" for each in (*_KINDS, "batch", "match", "reset"))
                raise InvalidCase(f"unknown option {written}{suggest(written, known)}")
            require(equals, f"{written} takes its value after =, with no space")
            lists = {**options.lists, name: tuple(value.split(","))}
            require(len(lists) < 50, "too many different options are set")
            self._options = options._replace(lists=lists, combinations=math.prod(map(len, lists.values())))

    def _read(self, file: Path, text: str) -> list[Token]:
        """In a log or a script, the lines that hold no problem are passed over, and a repeated one is read once."""
        tokens: list[Token] = []
        titles: list[Token] = []
        is_continued, seen, others = False, set[tuple[str, ...]](), Counter[str]()
        lines = text.split("\n", _MOST_TOKENS)
        if len(lines) > _MOST_TOKENS:
            raise _too_large(file, len(lines))
        is_log = any(map(is_pasted, lines))
        for number, line in _joined(lines) if is_log else enumerate(lines, 1):
            if len(line) > _LONGEST_LINE or len(tokens) > _MOST_TOKENS:
                raise _too_large(file, number)
            if is_log and is_pasted(line):
                found = self._translated(Token(line, file, number))
                if isinstance(found, str):
                    others[found] += 1
                elif tuple(found) not in seen:
                    seen.add(tuple(found))
                    tokens += [Token(word, file, number) for word in found]
                continue
            words = words_of(line)
            is_entry = words and begins_entry(words) and not (is_log and words[0].isdecimal())
            if words and (is_log or not tokens) and not is_entry and not _HOLDS_ENTRY.search(line.partition("#")[0]):
                titles.append(Token(line.strip(), file, number))
                continue
            for word in words:
                text = word.removesuffix("\\")
                if is_continued and tokens:
                    tokens[-1] = tokens[-1]._replace(text=tokens[-1].text + text)
                elif text:
                    tokens.append(Token(text, file, number))
                # After a space, a backslash joins only a list that is plainly unfinished.
                is_continued = text != word and bool(text or (tokens and tokens[-1].text[-1] in ",=+:"))
            if tokens and len(tokens[-1].text) > _LONGEST_LINE:
                raise _too_large(file, number)
        if is_log:
            kinds = [f"{count:,} of {kind[:40]}" for kind, count in others.most_common(10)]
            if kinds := kinds + [f"{len(titles):,} with no problem"] * bool(titles):
                self._reading.notice(f"{file}: lines passed over: {', '.join(kinds)}")
            return tokens
        if len(titles) > (_MOST_TITLES if tokens else 0):
            self._reading.mistake(file, titles[0].line, "this is neither a descriptor nor an option", titles[0].text)
        for title in titles:
            self._reading.notice(f"{file}:{title.line}: passed over as a title: {title.text[:80]}")
        return tokens

    def _translated(self, line: Token) -> list[str] | str:
        try:
            return translated(line.text)
        except InvalidCase as error:
            self._reading.mistake(line.file, line.line, str(error), line.text)
            if len(self._reading.mistakes) >= MOST_MISTAKES:
                raise SuiteError([]) from None
            return []


def _joined(lines: list[str]) -> Iterator[tuple[int, str]]:
    """A command that goes on after a backslash is one line, with the number of its first."""
    parts: list[str] = []
    for number, line in enumerate([*lines, ""], 1):
        parts.append(line.rstrip().removesuffix("\\"))
        if not (line.rstrip().endswith("\\") and (parts[1:] or is_pasted(line))):
            yield number - len(parts) + 1, "".join(parts) if parts[1:] else line
            parts = []


def _too_large(file: Path, line: int) -> SuiteError:
    message = f"a file may hold {_MOST_TOKENS:,} lines or words, and a line {_LONGEST_LINE:,} characters"
    return SuiteError([Mistake(f"{file}:{line}", message)])


def words_of(line: str) -> list[str]:
    """Without a comment, and without the lone `|` that a web page leaves between lines."""
    words = line.split()
    if "#" in line:
        words = list(itertools.takewhile(lambda word: not word.startswith("#"), words))
    return [word for word in words if word != "|"]


def begins_entry(words: list[str]) -> bool:
    # A heading may start with a size, as in "3x3 convolutions".
    is_heading = words[0][0].isdigit() and len(words) > 1 and words[1].strip("()[],:.").isalpha()
    return bool(re.match("--[a-z]", words[0]) or (LOOKS_LIKE_DESCRIPTOR.match(words[0]) and not is_heading))
