"""What may be recorded of a call or a write."""

from collections.abc import Mapping
from typing import Any

from .._errors import InvalidValueError
from .._protocol.messages import Call, Write
from .._protocol.packing import pack
from .._schema.compile import Member
from .._schema.values import plain
from .builtin import Audit
from .context import Caller
from .secrets import HIDDEN

_AUDITED_BYTES = 1024


def _brief(value: Any) -> Any:
    try:
        size = len(pack(plain(value, 1)))
    except InvalidValueError:
        return "<too deep>"
    return value if size <= _AUDITED_BYTES else f"<{size} bytes>"


class Action:
    """One call or write on its way through. It learns what may be recorded as it goes."""

    def __init__(self, request: Call | Write, caller: Caller) -> None:
        self.request, self.caller = request, caller
        self.given = request.arguments if isinstance(request, Call) else request.values
        self.members = [request.method] if isinstance(request, Call) else list(request.values)
        self.key = request.key
        self.declared: Mapping[str, Member] = {}

    def audit(self, outcome: str, code: str = "", message: str = "") -> Audit:
        # A misspelt name may hide a secret, so only values known to be harmless are kept.
        arguments = {
            name[:100]: _brief(value) if self._is_public(name) else HIDDEN
            for name, value in list(self.given.items())[:64]
        }
        return Audit(
            caller=self.caller.verified,
            request=f"{self.caller.console}-{self.request.id}",
            action="call" if isinstance(self.request, Call) else "set",
            schema=self.request.schema[:200],
            key={name[:100]: _brief(part) for name, part in list(self.key.items())[:16]},
            member=", ".join(self.members)[:1000],
            arguments=arguments,
            outcome=outcome,
            code=code,
            message=message[:2000],
            via=self.request.via[:100],
        )

    def _is_public(self, name: str) -> bool:
        return name in self.declared and not self.declared[name].field.secret
