"""Hides password-like parts of command lines. In doubt it hides, as nothing can be unpublished."""

import re
from collections.abc import Sequence

MASK = "***"
#: Longer arguments are cut, after masking.
MAX_ARGUMENT = 4096
_MAX_DEPTH = 4

_SECRET = re.compile(
    r"passw(or)?d|passphrase|secret|token|credential|(api|access|private|account)_?key"
    r"|(require|store|key|master|ssh|db)pass|masterauth|authorization|cookie"
    r"|(^|_)(pass|passin|passout|pwd?|key|auth|pin|psk|sig|signature|creds|jwt|bearer)\d*$"
    r"|_pass_|_pwd_"
)
#: Names that say where a secret is, or how it is used.
_HARMLESS = re.compile(r"^no_|(file|path|dir|_stdin|_fd|_env|_ttl|_timeout)$")
#: The options that carry a password, for programs whose names match.
_CLIENTS = {
    r"mysql.*|mariadb.*|mongo.*|sshpass|7z[ar]?|docker-login": ("-p",),
    r"(redis|valkey)-(cli|benchmark)": ("-a",),
    r"ldap[a-z]+": ("-w",),
    r"ipmitool|mosquitto_[ps]ub|sqlcmd|bcp|zip|unzip": ("-P",),
    r"rabbitmqadmin|cqlsh|condor_store_cred": ("-p",),
    r"openssl": ("-k", "-K"),
    r"curl": ("-u", "-U", "--user", "--proxy-user"),
    r"smbclient|rpcclient": ("-U", "--user"),
}
_USERINFO = re.compile(r"(?<=://)([^\s:/@]*:(?!\d+/))?(?(1)(?:(?!://)\S)*|[^\s/]+)@")
_BARE_USERINFO = re.compile(r"^((?:[\w.-]+=)?[\w.-]+:)(?!//)\S+@(?!sha256:)(?=[\w\[])")
_PAIR = re.compile(r"""(?<![\w.-])([\w.-]+)(=|["']\s*:\s*)""")
_VALUE = re.compile(r""""(?:\\.|[^"\\])*"?|'[^']*'?|[^&;\s]*""")
_HEADER = re.compile(r"(?:-H|--header=)?([\w-]+):\s*(?=\S)")
_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"?|'[^']*'?|\\.?|[^\s"'\\;|()`])+""", re.DOTALL)
_QUOTED = re.compile(r""""((?:\\.|[^"\\])*)"?|'([^']*)'?|\\(.)""", re.DOTALL)


def _is_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name.lstrip("-")).lower()
    return bool(_SECRET.search(words)) and not _HARMLESS.search(words)


def mask(argv: Sequence[str]) -> list[str]:
    """The same arguments, with ``***`` for each secret."""
    masked = _mask(argv, 0)
    return [each if len(each) <= MAX_ARGUMENT else each[:MAX_ARGUMENT] + "…" for each in masked]


def mask_text(text: str) -> str:
    """The same for a shell command, a URL or a process title."""
    return mask([text])[0]


def _mask(argv: Sequence[str], depth: int) -> list[str]:
    masked: list[str] = []
    options: tuple[str, ...] = ()
    hide_next = False
    for argument in argv:
        # A value may begin with a dash, so only a plain long option ends the wait for one.
        if hide_next and not re.fullmatch(r"--[a-z][a-z-]*(=.*)?", argument, re.DOTALL):
            masked.append(MASK)
            hide_next = argument.startswith("-") and _is_secret(argument)
            continue
        hide_next = argument in options or (
            bool(re.fullmatch(r"--?[\w.-]+", argument)) and _is_secret(argument)
        )
        joined = next((each for each in options if _has_value(argument, each)), None)
        if joined:
            masked.append(joined + "=" * joined.startswith("--") + MASK)
        else:
            script = bool(masked and re.fullmatch(r"-[a-z]*c", masked[-1]))
            masked.append(_mask_one(argument, depth, script))
        # Any word may be the program: sudo, env and timeout come before it.
        program = "docker-login" if argument == "login" else re.split("[/&]", argument)[-1]
        for names, theirs in _CLIENTS.items():
            if re.fullmatch(names, program):
                options = tuple({*options, *theirs})
    return masked


def _has_value(argument: str, option: str) -> bool:
    return argument != option and argument.startswith(option + "=" * option.startswith("--"))


def _mask_one(argument: str, depth: int, script: bool) -> str:
    # Outside a script, a value runs to the end of the argument, spaces and all.
    pair = _PAIR.match(argument)
    if pair and _is_secret(pair[1]) and not (script and " " in argument):
        return pair[0] + MASK
    if (header := _HEADER.match(argument)) and _is_secret(header[1]):
        return header[0] + MASK
    if re.search(r"\s", argument):
        argument = _mask_script(argument, depth) if depth < _MAX_DEPTH else MASK
    argument = _USERINFO.sub(lambda match: f"{match[1] or ''}{MASK}@", argument)
    argument = _BARE_USERINFO.sub(rf"\1{MASK}@", argument)
    parts, done = [], 0
    for pair in _PAIR.finditer(argument):
        if pair.start() >= done and _is_secret(pair[1]):
            if value := _VALUE.match(argument, pair.end()):
                parts += [argument[done : pair.end()], MASK]
                done = value.end()
    return "".join(parts) + argument[done:]


def _mask_script(script: str, depth: int) -> str:
    """Words with no secret keep their spelling, and the text between words stays."""
    found = list(_WORD.finditer(script))
    words = [_QUOTED.sub(_unquote, match[0]) for match in found]
    parts, done = [], 0
    for match, word, masked in zip(found, words, _mask(words, depth + 1), strict=True):
        if masked != word:
            parts += [script[done : match.start()], f"'{masked}'" if " " in masked else masked]
            done = match.end()
    return "".join(parts) + script[done:]


def _unquote(match: re.Match[str]) -> str:
    if match[1] is not None:
        return re.sub(r'\\(["\\])', r"\1", match[1])
    return match[2] or match[3] or ""
