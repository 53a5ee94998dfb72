"""Routing keys: ``staysail.KIND.WORD.USER``.

The owning user comes last, after a fixed number of words, so a broker's topic permissions can
confine each login whatever dots its name holds. ``docs/security.md`` depends on this shape.
"""

#: Every RabbitMQ virtual host has this exchange, and nobody can delete or redeclare it. An
#: exchange of our own would need a permission that lets any agent replace it with a fanout.
EXCHANGE = "amq.topic"
#: Stands for an anonymous user in a key.
NOBODY = "_"

# The sender's user owns these.
BEAT, EVENT, DATA, LOCATE = "beat", "event", "data", "locate"
# The recipient's user owns these.
CALL, REPLY = "call", "reply"


def key(kind: str, word: str, user: str) -> str:
    return f"staysail.{kind}.{word}.{user or NOBODY}"


def from_anyone(kind: str, word: str = "*") -> str:
    return f"staysail.{kind}.{word}.#"


def schema_word(schema: str) -> str:
    return schema.replace(".", "-")


def queue_name(word: str, user: str) -> str:
    return f"staysail.{word}.{user or NOBODY}"


def allowed(routing_key: str, user: str, *, binding: bool) -> bool:
    """Whether ``user`` may bind or publish this key without posing or eavesdropping."""
    words = routing_key.split(".", 3)
    if len(words) != 4 or words[0] != "staysail":
        return False
    if words[1] not in (BEAT, EVENT, DATA, LOCATE, CALL, REPLY):
        return False
    open_to_all = (words[1] in (CALL, REPLY)) != binding
    return open_to_all or words[3] == (user or NOBODY)
