"""Regular expressions for ``re_match``, in time that grows only with the text.

Python's own matcher backtracks and keeps the GIL meanwhile, so one query from anybody could freeze
the host. Here it only tests single characters, and the structure runs as a set of states.
"""

import re
from typing import Any

MAX_LENGTH = 256
_MAX_STATES = 1000
_MAX_STEPS = 50_000
_TOKEN = re.compile(r"\[\^?\]?(?:\\.|[^\]\\])*\]|\\.|\(\?:|\{\d{1,3}(?:,\d{0,3})?\}|.", re.S)
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ACCEPT = 0


class Pattern:
    """Matches from the start of the text. Raises ValueError for what it cannot do."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_LENGTH:
            raise ValueError(f"a regular expression is over {MAX_LENGTH} characters")
        self._tokens = _TOKEN.findall(source)[::-1]
        # Each state is a test (none, an anchor or one character's) and the states that follow.
        self._states: list[tuple[Any, list[int]]] = [(None, [])]
        self._built = 0
        tree = self._choice(0)
        if self._tokens:
            raise ValueError("a regular expression has a stray )")
        self._start = self._build(tree, _ACCEPT)

    def _choice(self, depth: int) -> tuple[Any, ...]:
        if depth > 20:
            raise ValueError("a regular expression is nested too deeply")
        tokens = self._tokens
        branches: list[list[tuple[Any, ...]]] = [[]]
        while tokens and tokens[-1] != ")":
            token, items = tokens.pop(), branches[-1]
            if token == "|":
                branches.append([])
            elif token in ("(", "(?:"):
                items.append(self._choice(depth + 1))
                if not tokens or not tokens.pop():
                    raise ValueError("a regular expression has an open (")
            elif token in _REPEATS or (token[0] == "{" and len(token) > 1):
                if not items or (items[-1][0] == "repeat" and token != "?"):
                    raise ValueError(f"a regular expression has nothing for {token} to repeat")
                if items[-1][0] != "repeat":  # or it asks for laziness, which changes no verdict
                    items.append(("repeat", items.pop(), *(_REPEATS.get(token) or _bounds(token))))
            else:
                items.append(("test", token if token in "^$" else _character(token)))
        return "choice", branches

    def _add(self, test: Any, following: list[int]) -> int:
        self._states.append((test, following))
        return len(self._states) - 1

    def _build(self, node: tuple[Any, ...], then: int) -> int:
        self._built += 1
        if self._built > _MAX_STATES:
            raise ValueError("a regular expression repeats too much")
        if node[0] == "test":
            return self._add(node[1], [then])
        if node[0] == "choice":
            starts = []
            for branch in node[1]:
                starts.append(then)
                for item in reversed(branch):
                    starts[-1] = self._build(item, starts[-1])
            return self._add(None, starts)
        _, item, low, high = node
        start = then
        if high is None:
            start = self._add(None, [then])
            self._states[start][1].append(self._build(item, start))
        for _ in range((high or low) - low):
            start = self._add(None, [self._build(item, start), then])
        for _ in range(low):
            start = self._build(item, start)
        return start

    def matches(self, text: str) -> bool:
        waiting, steps = [self._start], 0
        for at in range(len(text) + 1):
            seen, following = set(), []
            while waiting:
                if (state := waiting.pop()) == _ACCEPT:
                    return True
                if state not in seen:
                    seen.add(state)
                    test, targets = self._states[state]
                    if test is None or (test, at) in (("^", 0), ("$", len(text))):
                        waiting += targets
                    elif callable(test) and test(text, at):
                        following += targets
            if not (waiting := following):
                break
            if (steps := steps + len(seen)) > _MAX_STEPS:
                raise ValueError("a regular expression takes too long on a value of this size")
        return False


def _bounds(token: str) -> tuple[int, int | None]:
    low, comma, high = token[1:-1].partition(",")
    if high and int(high) < int(low):
        raise ValueError(f"a regular expression's {token} runs backwards")
    return int(low), int(high) if high else None if comma else int(low)


def _character(token: str) -> Any:
    if token[0] == "\\" and token[1:].isalnum() and token[1] not in "dDsSwWnrt":
        raise ValueError(f"{token} is not supported in a regular expression")
    if token[0] == "[" and re.search(r"^\[\[|--|&&|~~|\|\|", token):  # re would warn in the host
        raise ValueError("a regular expression has a nested set; escape the character")
    try:
        return re.compile(token).match
    except re.error as error:
        raise ValueError(f"a regular expression is malformed: {error}") from None
