"""QMFv2's predicates, with libqmf2's meaning: ``["eq", "name", ["quote", "c3"]]``."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .patterns import Pattern
from .values import text

MAX_NODES = 1024
MAX_PATTERNS = 4
_MAX_NUMERAL = 400
_ORDER = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}

Values = Mapping[str, Any]
Test = Callable[[Values], bool]


class _Written(NamedTuple):
    """A list, a map or binary. It has a text form, and no order."""

    form: str


class _Operands(dict[str, Any]):
    """Reads each property once. A thousand parts may all name the same large one."""

    def __init__(self, values: Values) -> None:
        self._values = values

    def __missing__(self, name: str) -> Any:
        self[name] = value = _plain(text(self._values.get(name)))
        return value


def _plain(value: Any) -> Any:
    return _Written(str(value)) if type(value) in (list, dict, bytes) else value


def compile_test(tree: Any) -> Test:
    """It and the test raise ValueError. A property that is null counts as missing."""
    nodes = patterns = 0

    def build(node: Any) -> Test:
        nonlocal nodes, patterns
        if (nodes := nodes + 1) > MAX_NODES:
            raise ValueError(f"the predicate has more than {MAX_NODES} parts")
        match node:
            case ["true" | "false" as word]:
                return lambda _: word == "true"
            case ["and" | "or" | "not" as joint, *terms]:
                tests, combine = [build(term) for term in terms], all if joint == "and" else any
                return lambda values: combine(test(values) for test in tests) != (joint == "not")
            case ["exists", str() as name]:
                return lambda values: values[name] is not None
            case ["re_match", subject, ["quote", str() as source]]:
                if (patterns := patterns + 1) > MAX_PATTERNS:
                    raise ValueError(f"the predicate has over {MAX_PATTERNS} regular expressions")
                read, pattern = _operand(subject), Pattern(source)
                return lambda values: (v := read(values)) is not None and pattern.matches(_form(v))
            case [str() as sign, left, right] if sign in ("eq", "ne", *_ORDER):
                first, second = _operand(left), _operand(right)
                return lambda values: _compare(sign, first(values), second(values))
        raise ValueError('a predicate is a list such as ["eq", "name", ["quote", "inbox"]]')

    if tree in (None, []):
        return lambda _: True
    whole = build(tree)
    return lambda values: whole(_Operands(values))


def required_texts(tree: Any) -> dict[str, str]:
    """The properties that must equal some text for a sound predicate to hold."""
    match tree:
        case ["eq", str() as name, ["quote", str() as literal]]:
            return {name: literal}
        case ["and", *terms]:
            return {name: value for term in terms for name, value in required_texts(term).items()}
    return {}


def _operand(node: Any) -> Callable[[Values], Any]:
    match node:
        case str():
            return lambda values: values[node]
        case ["quote", literal] if type(literal) not in (list, dict):
            value = _plain(literal)
            return lambda _: value
    raise ValueError('an operand is a property\'s name, or a literal such as ["quote", 5]')


def _form(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.form if type(value) is _Written else str(value)


def _compare(sign: str, left: Any, right: Any) -> bool:
    if left is None or right is None:
        return False
    if sign in ("eq", "ne"):
        return (_form(left) == _form(right)) == (sign == "eq")
    kinds = {_kind(left), _kind(right)}
    if None in kinds or kinds == {int, float}:
        return False
    common: Any = next(iter(kinds - {str}), str)
    if common is not str and max(len(_form(left)), len(_form(right))) > _MAX_NUMERAL:
        return False
    try:
        return bool(_ORDER[sign](common(left), common(right)))
    except ValueError:
        return False


def _kind(value: Any) -> type | None:
    if isinstance(value, bool):
        return None
    return next((kind for kind in (int, float, str) if isinstance(value, kind)), None)
