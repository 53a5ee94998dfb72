"""The objects and classes of one agent.

The host's threads change it while the agent's thread reads it. There is no lock, so that a signal
handler or a fork can never find one held: each step is a single operation on a dict.
"""

import itertools
from collections.abc import Callable, Coroutine, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .._errors import InvalidValueError, RefusedError
from .._schema.classes import Event, Managed
from .._schema.compile import Definition
from .._schema.model import Ref, Schema
from .._schema.statistics import DETACHED, Changes, ObjectState
from .._schema.text import printable

Identity = frozenset[tuple[str, Any]]
#: Starts a coroutine on a loop, from any thread. Raises RuntimeError if that has ended.
LoopBridge = Callable[[Callable[[], Coroutine[Any, Any, None]]], None]


class Owner:
    """A plugin, or Staysail itself. Its code has its own threads, and ``loop`` if it is async."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.loop: LoopBridge | None = None


#: Whose code is running, and so whose the objects are that it adds. None stands for the host.
OWNER: ContextVar[Owner | None] = ContextVar("staysail_owner", default=None)


class Entry(NamedTuple):
    serial: int
    target: Managed
    definition: Definition
    key: Mapping[str, Any]
    state: ObjectState
    owner: Owner | None


class Source(NamedTuple):
    """A class whose objects are made on demand. It has no table, and so no updates."""

    #: A blank object. It is in ``by_state``, so the class is withdrawn with its owner's objects.
    entry: Entry
    lookup: Callable[[dict[str, Any], int, int], Any]
    #: For each set of workers, an event that is set when its latest lookup ends.
    running: WeakKeyDictionary[Any, Any]


def the_one(schema: str, key: Mapping[str, Any], found: list[Entry], more: bool = False) -> Entry:
    """Raises RefusedError unless the key matched exactly one object."""
    if len(found) > 1:
        raise RefusedError(
            "ambiguous-object",
            f"{len(found)}{' or more' * more} objects of {schema} match; name one by its key "
            f"({', '.join(found[0].key)})",
        )
    if not found:
        raise RefusedError("no-such-object", f"there is no {printable(str(Ref(schema, key)), 300)}")
    return found[0]


class Table:
    """The objects of one schema name, whatever their version."""

    def __init__(self) -> None:
        self.entries: dict[Identity, Entry] = {}
        self.revision = 0
        self.edits = 0
        self._sorted: tuple[int, list[Entry]] = (0, [])

    def in_order(self) -> list[Entry]:
        if self._sorted[0] != (edits := self.edits):
            self._sorted = edits, sorted(self.entries.copy().values(), key=lambda e: e.serial)
        return self._sorted[1]

    def edited(self) -> None:
        self.edits += 1
        self._sorted = -1, []  # or it would keep removed objects alive


class Registry:
    def __init__(self) -> None:
        self.changes = Changes({})
        self.tables: dict[str, Table] = {}
        self.sources: dict[str, Source] = {}
        self.by_state: dict[ObjectState, Entry] = {}
        self.removed: dict[tuple[str, Identity], Mapping[str, Any]] = {}
        self.definitions: dict[tuple[str, str], Definition] = {}
        self._serials = itertools.count(1)

    def declare(self, cls: type[Managed] | type[Event]) -> Definition:
        if not (
            isinstance(cls, type) and issubclass(cls, Managed | Event) and cls.__staysail_name__
        ):
            raise InvalidValueError(f"{cls!r} is not a Managed or Event class with a schema name")
        definition = cls.__staysail__
        if issubclass(cls, Managed) and definition.name not in self.sources:
            self.tables.setdefault(definition.name, Table())
        self.definitions.setdefault((definition.name, definition.schema.version), definition)
        self.changes.stir()
        return definition

    def add(self, target: Managed, owner: Owner | None = None) -> None:
        if not isinstance(target, Managed):
            raise InvalidValueError(f"add() takes a Managed object, not a {type(target).__name__}")
        definition, state = self.declare(type(target)), target._staysail_state
        for name in definition.stored.keys() - vars(target).keys():
            raise InvalidValueError(
                f"{type(target).__name__}.{name} has no value; call super().__init__()"
            )
        ref = target._staysail_ref()
        if definition.name in self.sources:
            raise InvalidValueError(f"{definition.name} is served, so its objects cannot be added")
        if state.changes is not DETACHED:
            raise InvalidValueError(f"{ref} has been added already, to this agent or another")
        entry = Entry(next(self._serials), target, definition, ref.key, state, owner or OWNER.get())
        table = self.tables[definition.name]
        if table.entries.setdefault(frozenset(ref.key.items()), entry) is not entry:
            hint = "remove it first" if ref.key else "give the class a key() to have several"
            raise InvalidValueError(f"this agent already has {ref}; {hint}")
        table.edited()
        self.by_state[state] = entry
        state.changes = self.changes
        self.changes.dirty[state] = None

    def serve(self, cls: type[Managed], lookup: Callable[..., Any] | None) -> None:
        if not (isinstance(cls, type) and issubclass(cls, Managed)):
            raise InvalidValueError(f"serve() takes a Managed class, not {cls!r}")
        if lookup is not None and not callable(lookup):
            raise InvalidValueError(f"serve() takes a function, not a {type(lookup).__name__}")
        definition = self.declare(cls)
        name, table = definition.name, self.tables.get(definition.name)
        if table and table.edits:
            raise InvalidValueError(f"objects of {name} have been added, so it cannot be served")
        if any(member.field.writable for member in definition.members.values()):
            raise InvalidValueError(f"{name} cannot be served: a write to it would be forgotten")
        earlier = self.sources.get(name)
        if lookup:
            blank = Managed.__new__(cls)
            entry = Entry(0, blank, definition, {}, blank._staysail_state, OWNER.get())
            self.by_state[entry.state] = entry
            self.sources[name] = Source(entry, lookup, WeakKeyDictionary())
            self.tables.pop(name, None)
        if earlier:
            self.remove(earlier.entry.target)

    def remove(self, target: Managed) -> bool:
        if not isinstance(target, Managed):
            raise InvalidValueError(f"remove() takes a Managed object, not {type(target).__name__}")
        entry = self.by_state.pop(target._staysail_state, None)
        if entry is not None and entry.serial == 0:
            name = entry.definition.name
            if name in self.sources and self.sources[name].entry is entry:
                self.tables.setdefault(name, Table())
                del self.sources[name]
        elif entry is not None:
            entry.state.changes = DETACHED
            name, identity = entry.definition.name, frozenset(entry.key.items())
            del self.tables[name].entries[identity]
            self.tables[name].edited()
            self.removed[name, identity] = entry.key
            self.changes.stir()
        return entry is not None

    def catalog(self, kind: str) -> dict[str, list[str]]:
        versions: dict[str, list[str]] = {}
        for (name, version), definition in self.definitions.copy().items():
            if definition.schema.kind == kind:
                versions.setdefault(name, []).append(version)
        return versions

    def schemas(self, name: str) -> list[Schema]:
        return [d.schema for d in self.definitions.copy().values() if d.name == name]

    def table(self, schema: str) -> Table:
        if table := self.tables.get(schema):
            return table
        if schema in self.sources:
            raise RefusedError("bad-argument", f"{schema} is served; take its key as the argument")
        raise RefusedError("no-such-schema", f"there is no class {printable(schema, 200)}")

    def matching(self, schema: str, key: Mapping[str, Any]) -> list[Entry]:
        """The objects whose key has these parts, oldest first. Raises RefusedError."""
        table = self.table(schema)
        try:
            if exact := table.entries.get(frozenset(key.items())):
                return [exact] if key else table.in_order()
        except TypeError:
            raise RefusedError("bad-key", "a key holds simple values only") from None
        entries = table.in_order()
        return [e for e in entries if key.items() <= e.key.items()] if key else entries

    def find(self, schema: str, key: Mapping[str, Any]) -> Entry:
        """The one object that a key names. Raises RefusedError."""
        return the_one(schema, key, self.matching(schema, key))

    def resolve(self, cls: type, ref: Ref) -> object:
        try:
            target = self.find(ref.schema, ref.key).target
        except RefusedError as error:
            raise InvalidValueError(error.message) from None
        if not isinstance(target, cls):
            raise InvalidValueError(f"expected a {cls.__name__}, got a {ref.schema}")
        return target

    def zero_statistics(self) -> None:
        for state in self.by_state.copy():
            for statistic in state.statistics.values():
                statistic._load()
