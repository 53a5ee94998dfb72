"""Predicates on objects: ``depth > 10 and not name ~ "tmp-*"``.

A console parses the text, reads each literal as its field's type, and sends a tree of lists:
``["and", a, b]``, ``["or", a, b]``, ``["not", a]`` or ``[operator, path, value]``.
"""

import fnmatch
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .._errors import InvalidValueError
from .._schema.model import Field, ValueType
from .._schema.text import parse_value, printable

MAX_LENGTH = 4096
MAX_DEPTH = 20
MAX_TERMS = 512

Test = Callable[[Mapping[str, Any]], bool]

_TOKEN = re.compile(
    r"""\s*(?:(?P<quoted>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>==|!=|<=|>=|!~|&&|\|\||[=<>~()!])
    |(?P<word>[^\s"'=!<>~()&|]+))""",
    re.VERBOSE,
)
_SPELLINGS = {"=": "==", "&&": "and", "||": "or", "!": "not"}
_COMPARE: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "~": fnmatch.fnmatchcase,
    "!~": lambda text, pattern: not fnmatch.fnmatchcase(text, pattern),
}


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


def _tokens(text: str) -> list[_Token]:
    tokens, position = [], 0
    while text[position:].strip():
        match = _TOKEN.match(text, position)
        if match is None or match.lastgroup is None:
            column = len(text) - len(text[position:].lstrip()) + 1
            raise _syntax(_Token("", text[column - 1], column), "a closed quote or an operator")
        kind, found = match.lastgroup, match[match.lastgroup]
        if kind == "quoted":
            found = re.sub(r"""\\(["'\\])""", r"\1", found[1:-1])
        elif kind == "symbol" or found.lower() in ("and", "or", "not"):
            kind, found = "symbol", _SPELLINGS.get(found, found.lower())
        tokens.append(_Token(kind, found, match.start(match.lastgroup) + 1))
        position = match.end()
    return [_Token("end", "", len(text) + 1), *reversed(tokens)]


def _syntax(token: _Token, wanted: str) -> InvalidValueError:
    found = "the end" if token.kind == "end" else repr(token.text)
    return InvalidValueError(
        f"bad predicate: expected {wanted} at column {token.column}, found {found}; "
        """write it like depth>10 and name~'in*'"""
    )


def parse(text: str) -> list[Any]:
    """Check the syntax. The result needs ``bind`` before it is sent."""
    if len(text) > MAX_LENGTH:
        raise InvalidValueError(f"bad predicate: it is longer than {MAX_LENGTH} characters")
    tokens = _tokens(text)
    if len(tokens) > 2 * MAX_TERMS:
        raise InvalidValueError(f"bad predicate: it has more than {MAX_TERMS // 2} comparisons")

    def take(symbol: str) -> bool:
        return tokens[-1][:2] == ("symbol", symbol) and bool(tokens.pop())

    def chain(depth: int, joint: str = "or") -> list[Any]:
        terms: list[Any] = []
        while not terms or take(joint):
            terms.append(chain(depth + 1, "and") if joint == "or" else term(depth + 1))
        return terms[0] if len(terms) == 1 else [joint, *terms]

    def term(depth: int) -> list[Any]:
        if depth > MAX_DEPTH:
            raise InvalidValueError("bad predicate: its brackets are nested too deeply")
        if take("not"):
            return ["not", term(depth + 1)]
        if take("("):
            inner = chain(depth)
            if not take(")"):
                raise _syntax(tokens[-1], "a closing bracket")
            return inner
        if tokens[-1].kind != "word":
            raise _syntax(tokens[-1], "a field's name")
        path = tokens.pop().text.split(".")
        if tokens[-1].kind != "symbol" or tokens[-1].text not in _COMPARE:
            return ["==", path, _Token("word", "true", 0)]
        sign = tokens.pop().text
        if tokens[-1].kind not in ("word", "quoted"):
            raise _syntax(tokens[-1], "a value")
        return [sign, path, tokens.pop()]

    tree = chain(0)
    if tokens[-1].kind != "end":
        raise _syntax(tokens[-1], "`and`, `or` or a comparison")
    return tree


def bind(tree: list[Any], fields: Iterable[Field]) -> list[Any]:
    """Give each literal its field's type. Raises InvalidValueError."""
    known = {field.name: field for field in fields}
    if tree[0] in ("and", "or", "not"):
        return [tree[0], *(bind(term, known.values()) for term in tree[1:])]
    sign, path, literal = tree
    field, name = known.get(path[0]), ".".join(path)
    if field is None:
        names = printable(", ".join(known))
        raise InvalidValueError(f"bad predicate: there is no field {path[0]!r}; there are {names}")
    if field.secret:
        raise InvalidValueError(f"bad predicate: {name} is secret, and cannot be compared")
    kind = _present(field.type)
    for _ in path[1:]:
        if kind.kind not in ("map", "any", "histogram"):
            raise InvalidValueError(f"bad predicate: {name} looks inside a {kind}")
        kind = _present(kind.item or ValueType("any"))
    if literal.kind == "word" and literal.text in ("null", "None"):
        return [sign, path, None]
    if "~" in sign and kind.kind not in ("str", "enum", "any"):
        raise InvalidValueError(f"bad predicate: ~ matches text, and {name} is {kind}")
    if "~" in sign or (kind.kind == "any" and literal.kind == "quoted"):
        return [sign, path, literal.text]
    if kind.kind in ("int", "number"):
        kind = ValueType("int" if re.fullmatch(r"[-+]?\d{1,19}", literal.text) else "float")
    try:
        return [sign, path, parse_value(kind, literal.text)]
    except InvalidValueError as error:
        hint = f"compare it, as in {name}==..." if literal.column == 0 else error
        raise InvalidValueError(f"bad predicate: {name}: {hint}") from None


def _present(kind: ValueType) -> ValueType:
    return kind.item if kind.kind == "optional" and kind.item else kind


def compile_test(tree: object) -> tuple[Test, set[str]]:
    """Returns the test and the fields that it reads. Raises InvalidValueError for a bad tree.

    A comparison with a missing field, or between types that have no order, is false.
    """
    fields: set[str] = set()
    budget = MAX_TERMS * 2

    def build(node: Any) -> Test:
        nonlocal budget
        budget -= 1
        match node:
            case _ if budget < 0:
                pass
            case ["not", inner]:
                negated = build(inner)
                return lambda values: not negated(values)
            case ["and" | "or" as joint, *terms]:
                tests, combine = [build(term) for term in terms], all if joint == "and" else any
                return lambda values: combine(test(values) for test in tests)
            case [str() as sign, [str() as field, *rest], literal] if sign in _COMPARE:
                if "~" not in sign or (type(literal) is str and len(literal) <= MAX_LENGTH):
                    fields.add(field)
                    return _comparison(_COMPARE[sign], (field, *rest), literal)
        raise InvalidValueError("the predicate is malformed or too large")

    return (build(tree) if tree is not None else lambda _: True), fields


def _comparison(compare: Callable[[Any, Any], Any], path: tuple[Any, ...], literal: Any) -> Test:
    def test(values: Any) -> bool:
        try:
            for step in path:
                values = values[step]
            return bool(compare(values, literal))
        except (LookupError, TypeError):
            return False

    return test
