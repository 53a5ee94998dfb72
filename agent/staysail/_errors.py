"""Every error that Staysail raises. The class tells the caller what to do next."""


class StaysailError(Exception):
    """The base of every error raised by Staysail."""


class ConfigError(StaysailError, ValueError):
    """An option is wrong. Trying again will not help until it is changed."""


class SchemaError(StaysailError, TypeError):
    """A managed class or an event is declared wrongly."""


class InvalidValueError(StaysailError, ValueError, TypeError):
    """A value does not fit the field, argument or expression that it was given for."""


class RequestError(StaysailError):
    """A request did not succeed. ``code`` is stable; the message is for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class UnreachableError(RequestError):
    """The broker or the agent was not reached. Nothing ran, so trying again is safe."""


class RefusedError(RequestError):
    """The request was turned down before any of the host's code ran."""


class FailedError(RequestError):
    """The method ran and raised, or returned something that cannot be sent."""


class OutcomeUnknownError(RequestError):
    """The request was sent and no answer came in time. It may have run, or still be running."""


class ProtocolError(StaysailError):
    """A peer sent something unreadable. ``reason`` is the name that it is counted under."""

    def __init__(self, message: str, reason: str = "malformed") -> None:
        super().__init__(message)
        self.reason = reason


class LinkError(StaysailError):
    """A connection to the broker could not be made, or was lost.

    ``lasting`` marks a cause that another attempt is unlikely to cure, such as a wrong password.
    """

    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting
