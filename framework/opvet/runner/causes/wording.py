"""Finds the errors and crashes that give one reason, though their messages differ."""

import re

from opvet.core.result import Result
from opvet.runner.causes.symptom import CHAINED, Symptom, masked_text

Words = tuple[str, ...]

_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")
_COMPARISON = re.compile(r" (?:[<>=!]=|[<>]) ")
_LINE_NUMBER = re.compile(r"(?<=\w):#")
_FEWEST_WORDS = 3  # fewer may be the end of any message


def wording_of(result: Result) -> list[Words]:
    """The words between the colons of a message, without what is masked or in brackets."""
    text, count = _LINE_NUMBER.sub("", masked_text(result).removeprefix(CHAINED)), 1
    while count:
        # Brackets mostly list the case's operands, but a comparison in them is the check that failed.
        text, count = _BRACKETS.subn(lambda found: f" {found[0][1:-1]} " if _COMPARISON.search(found[0]) else " ", text)
    parts = (tuple(word.strip(".,;'`") for word in part.split() if "#" not in word) for part in text.split(": "))
    return [words for part in parts if (words := tuple(filter(None, part)))]


def plainest(wordings: dict[Symptom, list[Words]]) -> dict[Symptom, Symptom]:
    """For each symptom, the one that has the same words, or all its own last words and no context before them."""
    found: dict[Symptom, Symptom] = {}
    first: dict[tuple[str, str, tuple[Words, ...]], Symptom] = {}
    for symptom, parts in sorted(wordings.items(), key=lambda each: (len(each[1]), each[0])):
        endings = (tuple(parts[start:]) for start in range(len(parts)))
        keys = [(symptom.status, symptom.what, each) for each in endings if sum(map(len, each)) >= _FEWEST_WORDS]
        found[symptom] = next((first[key] for key in keys if key in first), symptom)
        if keys:
            first.setdefault(keys[0], found[symptom])
    return found
