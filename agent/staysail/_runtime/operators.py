"""Who may call methods and write properties."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any


class Operators:
    """Built from a list of users, or a map from user to patterns such as ``acme.queue.purge``.

    In text, entries are joined by commas, and ``user=pattern`` limits one.
    """

    def __init__(self, given: Any) -> None:
        self._grants: dict[str, list[str]] = {}
        if isinstance(given, str):
            for entry in filter(None, map(str.strip, given.split(","))):
                user, limited, pattern = entry.partition("=")
                self._grant(user.strip(), [pattern.strip() if limited else "*"])
        elif isinstance(given, Mapping):
            for user, patterns in given.items():
                self._grant(user, [patterns] if isinstance(patterns, str) else list(patterns))
        else:
            for user in given if isinstance(given, Iterable) else [given]:
                self._grant(user, ["*"])

    def _grant(self, user: object, patterns: list[Any]) -> None:
        if not isinstance(user, str) or not all(
            isinstance(p, str) and p for p in [user, *patterns]
        ):
            raise ValueError('expected users, as in ["ops"] or {"ops": ["acme.queue.*"]}')
        self._grants.setdefault(user, []).extend(patterns)

    def allow(self, user: str, schema: str, member: str) -> bool:
        """``user`` is empty for a caller whose identity is unknown."""
        patterns = self._grants.get("*", []) + self._grants.get(user, [])
        return any(
            fnmatchcase(f"{schema}.{member}", pattern) or pattern in (member, schema)
            for pattern in patterns
        )
