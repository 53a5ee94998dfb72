"""Find HTCondor on this machine, or unpack Debian's in a cache. Nothing is installed system-wide.

``python -m support.condor_install`` prepares it ahead of the tests, and prints where it is.
"""

import fcntl
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

_OVERRIDE = "STAYSAIL_TEST_CONDOR"
_SUITE = "trixie"  # Debian 12 has no package, and conda-forge's has no daemons.
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_TIMEOUT = 600.0


class Unavailable(Exception):
    """HTCondor is not installed and cannot be. The message says why."""


def locate() -> Path:
    """Return the folder that holds ``sbin/condor_master``, or raise `Unavailable`.

    Tries $STAYSAIL_TEST_CONDOR, then PATH and /usr, then the cache. Blocks while it, or another
    process, fills the cache.
    """
    if chosen := os.environ.get(_OVERRIDE):
        if (Path(chosen) / "sbin/condor_master").is_file():
            return Path(chosen).absolute()
        raise Unavailable(f"{_OVERRIDE} names {chosen}, which has no sbin/condor_master")
    if master := shutil.which("condor_master") or shutil.which("/usr/sbin/condor_master"):
        return Path(master).resolve().parents[1]
    try:
        return _cached(_cache())
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"HTCondor is not installed, and cannot be unpacked: {error}") from error


def _cache() -> Path:
    if os.geteuid() != 0:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cache.absolute() / "staysail"
    # Root's daemons and jobs run as other users, who cannot enter root's home.
    shared = Path("/var/tmp/staysail-test-cache")
    shared.mkdir(exist_ok=True)
    found = shared.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != 0 or found.st_mode & 0o002:
        raise Unavailable(f"{shared} is not a folder of root's alone; remove it")
    shared.chmod(0o755)
    return shared


def _cached(cache: Path) -> Path:
    # The binaries hold their own path, so the tree cannot be built aside and renamed.
    tree, finished = cache / "condor", cache / "condor/finished"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "condor.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.rmtree(tree, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=cache) as state:
                for package in _download(Path(state)):
                    _run("dpkg-deb", "--extract", package, tree)
            _relocate(tree)
            _run(tree / "usr/bin/condor_version", env={"CONDOR_CONFIG": "ONLY_ENV"})
            finished.touch()
    return tree / "usr"


def _download(state: Path) -> list[Path]:
    """Fetch HTCondor and all that it needs from the machine's own mirror."""
    mirrors = _run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirrors:  # Labels are known only after an update.
        sources = _run("apt-get", "indextargets", "--format", "$(REPO_URI)", "--no-release-info")
        mirrors = [uri for uri in sources.split() if uri.rstrip("/").endswith("/debian")]
    if not mirrors:
        raise Unavailable(f"apt has no Debian mirror; install HTCondor, or set {_OVERRIDE}")
    for folder in ("lists/partial", "archives/partial", "none"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirrors[0]} {_SUITE} main\n")
    settings = {
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "none",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
    }
    apt = ["apt-get", "--quiet", "--yes", *(f"-o{key}={value}" for key, value in settings.items())]
    _run(*apt, "update", "--error-on=any")
    _run(*apt, "install", "--download-only", "--no-install-recommends", "condor", "patchelf")
    return sorted(state.glob("archives/*.deb"))


def _relocate(tree: Path) -> None:
    """Point the programs at the tree's own loader and libraries.

    LD_LIBRARY_PATH would do harm: jobs and the sidecar are this machine's programs.
    """
    loader = next(tree.glob("usr/lib/*-linux-gnu*/ld-linux*.so*"))
    libraries = f"{loader.parent}:{tree}/usr/lib"
    patchelf = [loader, "--library-path", libraries, tree / "usr/bin/patchelf"]
    for pattern in ("usr/*bin/condor*", "usr/libexec/condor/*"):
        for program in tree.glob(pattern):
            if _is_program(program):
                # Unlike a RUNPATH, an RPATH also serves the libraries' own needs.
                _run(*patchelf, "--force-rpath", "--set-rpath", libraries, program)
                _run(*patchelf, "--set-interpreter", loader, program)
    for library in tree.glob("usr/lib/**/libcondor_utils*.so"):
        if not library.is_symlink():
            _run(*patchelf, "--remove-rpath", library)


def _is_program(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return start.startswith(b"\x7fELF") and b"/ld-linux" in start


def _run(*command: str | Path, env: dict[str, str] | None = None) -> str:
    result = subprocess.run(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_TIMEOUT,
        umask=0o022,
    )
    if result.returncode != 0:
        raise Unavailable(f"{command[0]} failed: {(result.stdout + result.stderr)[-2000:]}")
    return result.stdout


if __name__ == "__main__":
    try:
        print(locate())
    except Unavailable as reason:
        sys.exit(str(reason))
