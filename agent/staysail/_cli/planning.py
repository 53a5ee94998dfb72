"""Turns a call or a write, as it was typed, into checked and typed work for each agent."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import InvalidValueError, RefusedError, RequestError
from ..console import BlockingConsole, Schema
from ..console._operations import plain_map
from . import wording
from .parsing import inputs_of, parse_all, parse_key


class Order(NamedTuple):
    """With no ``method``, it is a write."""

    agent: str
    labels: Mapping[str, str]
    schema: str
    method: str | None
    key: Mapping[str, str]
    timeout: float


class Step(NamedTuple):
    key: dict[str, Any]
    values: dict[str, Any]


class Plan:
    """Finds the targets. Raises RequestError if there are none."""

    def __init__(self, console: BlockingConsole, order: Order) -> None:
        self._console, self.order = console, order
        found = console.schemas(
            order.schema, agent=order.agent, labels=order.labels, timeout=order.timeout
        )
        #: The agents that match and cannot be asked.
        self.obstacles: dict[str, RequestError] = dict(found.failures)
        self.steps: dict[str, Step] = {}
        self._versions: dict[str, list[Schema]] = {}
        for schema, agents in found.items:
            for agent in set(agents) - self.obstacles.keys():
                self._versions.setdefault(agent, []).append(schema)
        self._secret: set[str] = set()
        self._shown: set[str] = set()

    @property
    def has_targets(self) -> bool:
        return bool(self._versions)

    def _sift(self, check: Callable[[Schema], object]) -> None:
        """Keep the versions that pass. Raises InvalidValueError if an agent is left with none."""
        errors: dict[Schema, str] = {}
        for schema in {each for versions in self._versions.values() for each in versions}:
            try:
                check(schema)
            except InvalidValueError as error:
                errors[schema] = str(error)
        misfits: dict[str, list[str]] = {}
        for agent, versions in sorted(self._versions.items()):
            self._versions[agent] = [schema for schema in versions if schema not in errors]
            if not self._versions[agent]:
                misfits.setdefault(errors[versions[0]], []).append(agent)
        if list(map(len, misfits.values())) == [len(self._versions)]:
            raise InvalidValueError(next(iter(misfits)))
        if misfits:
            causes = " ".join(f"On {', '.join(names)}: {why}." for why, names in misfits.items())
            raise InvalidValueError(
                f"the agents have different versions of {self.order.schema}, and nothing was run. "
                f"{causes.replace('?.', '?')} Narrow AGENT, or use --label."
            )

    def check_names(self, names: Sequence[str]) -> None:
        """Comes first, so that nobody is asked for a secret that cannot be used."""

        def check(schema: Schema) -> None:
            parse_key(schema, self.order.key)
            for field in inputs_of(schema, self.order.method, names):
                (self._secret if field.secret else self._shown).add(field.name)

        self._sift(check)

    def fill_in(self, texts: Mapping[str, str]) -> None:
        steps: dict[Schema, Step] = {}

        def build(schema: Schema) -> None:
            values = parse_all(inputs_of(schema, self.order.method, texts), texts)
            steps[schema] = Step(parse_key(schema, self.order.key), plain_map(values, "values"))

        self._sift(build)
        for agent, versions in sorted(self._versions.items()):
            try:
                self.steps[agent] = self._choose(agent, {s.version: steps[s] for s in versions})
            except RequestError as error:
                self.obstacles[agent] = error

    def _choose(self, agent: str, steps: dict[str, Step]) -> Step:
        """Where one agent's versions read the text differently, the object's own decides."""
        first = next(iter(steps.values()))
        if all(repr(step) == repr(first) for step in steps.values()):  # 1 == 1.0 == True
            return first
        for version, step in steps.items():
            found = self._console.get(
                self.order.schema, agent=agent, key=step.key, timeout=self.order.timeout
            )
            if found.failures:
                raise found.failures[agent]
            if any(record.version == version for record in found.items):
                return step
        raise RefusedError(
            "no-such-object", f"no {self.order.schema} fits this key and these values"
        )

    def describe(self, typed: Mapping[str, str], withheld: Sequence[str]) -> str:
        """The order in words. A value is shown only if it was typed and is known to be public."""
        order, public = self.order, self._shown - self._secret
        shown = {name: wording.word(text) for name, text in typed.items() if name in public}
        words = [f"{name}={shown.get(name, wording.HIDDEN)}" for name in (*typed, *withheld)]
        target = order.schema + (f"[{wording.assignments(order.key)}]" if order.key else "")
        if order.method is None:
            return f"set {' '.join(words)} in {target}"
        return f"call {target}.{order.method}({', '.join(words)})"
