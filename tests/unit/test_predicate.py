from datetime import UTC, datetime, timedelta
from typing import Any

import pytest

import staysail
from staysail._protocol import predicate
from support.acme import Mode

Job = staysail.make_class(
    staysail.Managed,
    "t.job",
    fields={
        "id": str,
        "depth": int,
        "held": bool,
        "mode": Mode,
        "owner": str | None,
        "age": timedelta,
        "at": datetime,
        "ad": dict[str, Any],
        "token": (str, staysail.prop(secret=True)),
    },
)
VALUES = {
    "id": "7.0",
    "depth": 12,
    "held": True,
    "mode": "FAST",
    "owner": None,
    "age": timedelta(minutes=5),
    "at": datetime(2026, 1, 2, tzinfo=UTC),
    "ad": {"cpus": 4, "site": "4"},
}


def holds(text):
    tree = predicate.bind(predicate.parse(text), Job.__staysail__.schema.fields)
    return predicate.compile_test(tree)[0](VALUES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("depth>10", True),
        ("depth > 12", False),
        ("depth>=11.5", True),
        ("depth=12 && id=7.0", True),
        ("id == '7'", False),
        ("id ~ 7.*", True),
        ("id !~ '7.*'", False),
        ("held", True),
        ("not held or depth<0", False),
        ("depth<0 and held or id=7.0", True),
        ("depth<0 AND (held or id=7.0)", False),
        ("mode=fast", True),
        ("owner=null", True),
        ("owner>a", False),
        ("owner!=kim", True),
        ("age>4m and age<1h", True),
        ("at>2026-01-01T00:00:00Z", True),
        ("ad.cpus>3 and ad.site=='4'", True),
        ("ad.missing!=1", False),
    ],
)
def test_a_literal_is_read_as_its_fields_type(text, expected):
    assert holds(text) is expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a field's name at column 1"),
        ("depth>", "expected a value at column 7"),
        ("depth>1 depth<2", "at column 9, found 'depth'"),
        ("(depth>1", "a closing bracket"),
        ("id='7", "a closed quote"),
        ("dpeth>1", "there is no field 'dpeth'; there are id, depth"),
        ("depth>many", "depth: expected a number"),
        ("depth", "compare it"),
        ("mode=slow", "one of FAST, SAFE"),
        ("depth~1*", "~ matches text"),
        ("token=a", "is secret"),
        ("(" * 50 + "held" + ")" * 50, "nested too deeply"),
        ("held or " * 1000 + "held", "longer than 4096"),
    ],
)
def test_a_bad_predicate_says_where_and_why(text, message):
    with pytest.raises(staysail.InvalidValueError, match=message):
        holds(text)


@pytest.mark.parametrize(
    "tree", [[], "x", ["xor"], [">", "depth", 1], ["~", ["id"], 1], ["or"] * 9]
)
def test_an_agent_refuses_a_malformed_tree(tree):
    with pytest.raises(staysail.InvalidValueError):
        predicate.compile_test(tree)
