"""Password, certificate and key files, however an editor or a template saved them.

The readers block, and raise LinkError. No error repeats anything from inside a file.
"""

import contextlib
import os
import re
from collections.abc import Iterator

from .._descriptors import track
from .._errors import LinkError
from .pump import explain
from .url import Secret

MAX_FILE_BYTES = 4 * 1024 * 1024
_BEGIN = re.compile(r"^-----BEGIN ([A-Z0-9 ]+)-----", re.M)
_BODY = re.compile(r"([^-]+)-----END ")


def _bad(what: str, path: str, cause: str) -> LinkError:
    return LinkError(f"the {what} {path} {cause}", lasting=True)


def _read(what: str, path: str) -> bytes:
    data = b""
    try:
        with open(path, "rb", buffering=0) as file:
            track(file)
            while len(data) <= MAX_FILE_BYTES and (chunk := file.read(MAX_FILE_BYTES)):
                data += chunk
    except OSError as error:
        raise LinkError(f"cannot read the {what} {path}: {explain(error)}", lasting=True) from None
    if len(data) > MAX_FILE_BYTES:
        raise _bad(what, path, f"is over {MAX_FILE_BYTES >> 20} MiB")
    return data


def _lines(raw: bytes, errors: str) -> list[str]:
    """Stripped, and without the blank ones."""
    text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors)
    return [stripped for line in re.split(r"[\r\n]", text) if (stripped := line.strip())]


def read_password(path: str) -> Secret:
    what = "password file"
    raw = _read(what, path)
    lines = None
    with contextlib.suppress(UnicodeError):  # not chained, as it holds the file's bytes
        lines = _lines(raw, "strict")
    if lines is None or any("\0" in line for line in lines):
        raise _bad(what, path, "is not UTF-8 text")
    if not lines:
        raise _bad(what, path, "is empty")
    if len(lines) > 1:
        raise _bad(what, path, f"has {len(lines)} lines; it must hold the password alone")
    return Secret(lines[0])


def read_pem(what: str, path: str, kind: str) -> list[str]:
    """The file's blocks of one kind, such as ``PRIVATE KEY``, laid out as OpenSSL wants them."""
    raw = _read(what, path)
    # Files that were joined with cat keep their byte-order marks, and may have lacked a newline.
    lines = (line.replace("\ufeff", "") for line in _lines(raw, "replace"))
    text = "\n".join(lines).replace("----------BEGIN", "-----\n-----BEGIN")
    blocks = []
    for begin in _BEGIN.finditer(text):
        label = begin[1]
        # A key's label may also name its algorithm, as in RSA PRIVATE KEY.
        if label != kind and not (kind == "PRIVATE KEY" and label.endswith(kind)):
            continue
        if "ENCRYPTED" in label or text.startswith("\nProc-Type: 4,ENCRYPTED", begin.end()):
            raise _bad(what, path, "is encrypted; give a key without a passphrase")
        if (body := _BODY.match(text, begin.end())) is None or not body[1].isascii():
            raise _bad(what, path, f"has a {kind.lower()} that is cut short or damaged")
        rows = re.findall(".{1,64}", "".join(body[1].split()))
        blocks.append("\n".join((begin[0], *rows, f"-----END {label}-----\n")))
    if not blocks:
        binary = raw[:1] == b"\x30" and not raw.isascii()
        advice = "; convert it from DER or PKCS #12 to PEM" if binary else " in PEM form"
        raise _bad(what, path, f"holds no {kind.lower()}{advice}")
    return blocks


@contextlib.contextmanager
def in_memory(text: str) -> Iterator[str | None]:
    """A path to ``text`` that touches no disk, or None where the system has no such thing."""
    with contextlib.ExitStack() as stack:
        try:
            file = track(stack.enter_context(open(os.memfd_create("pem"), "wb", buffering=0)))
            path = f"/proc/self/fd/{file.fileno()}"
            usable = file.write(text.encode()) == os.stat(path).st_size == len(text)
        except (OSError, AttributeError):
            usable = False
        yield path if usable else None
