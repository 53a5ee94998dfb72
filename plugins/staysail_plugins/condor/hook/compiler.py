"""Compiles the C++ source on the machine that will load it, so that the wheel stays pure Python."""

import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from staysail import ConfigError, FailedError

SOURCE = Path(__file__).with_name("plugin.cpp")
_TIMEOUT = 120.0
_FLAGS = (
    *("-std=c++11", "-O2", "-shared", "-fPIC", "-fno-exceptions", "-fno-rtti"),
    # The compiler's own start files would add an exit handler.
    "-nostartfiles",
    "-Wl,-z,relro,-z,now,--as-needed",
)


@functools.cache
def build_id() -> int:
    """What every record carries. Any change to the source makes another build."""
    return int.from_bytes(hashlib.sha256(SOURCE.read_bytes()).digest()[:4])


def build(output: Path) -> None:
    """Compile to *output*, with $CXX and $CXXFLAGS. Blocks for about a second.

    An older file is replaced and never written to, as that would crash a daemon that has it loaded.
    """
    try:
        compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
        flags = shlex.split(os.environ.get("CXXFLAGS", ""))
    except ValueError as error:
        raise ConfigError(f"cannot read CXX or CXXFLAGS: {error}") from error
    try:
        if output.exists() and not output.is_file():
            raise ConfigError(f"{output} is not a file; name one, such as staysail-condor.so")
        output.parent.mkdir(0o755, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".staysail-", dir=output.parent) as aside:
            built = Path(aside).absolute() / "plugin.so"
            stamp = f"-DSTAYSAIL_BUILD={build_id():#x}U"
            _compile([*compiler, *_FLAGS, *flags, stamp, str(SOURCE), "-o", str(built), "-ldl"])
            if not built.exists():
                raise FailedError("not-compiled", f"{compiler[0]} wrote nothing; check CXX")
            built.chmod(0o755)
            built.replace(output)
    except OSError as error:
        raise ConfigError(f"cannot write {output}: {error.strerror}") from error


def _compile(command: list[str]) -> None:
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=_TIMEOUT,
        )
    except OSError as error:
        advice = "install g++ or clang, or name a C++ compiler in CXX"
        raise ConfigError(f"cannot run {command[0]}: {error.strerror}; {advice}") from error
    except subprocess.TimeoutExpired as error:
        raise FailedError("not-compiled", f"{command[0]} took over {_TIMEOUT:g} s") from error
    if result.returncode != 0:
        said = " | ".join(result.stdout[:2000].splitlines()) or f"status {result.returncode}"
        raise FailedError("not-compiled", f"{command[0]} failed: {said}")
