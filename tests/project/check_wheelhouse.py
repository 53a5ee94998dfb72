"""``check_wheelhouse.py FOLDER EXTRAS``: install from a wheelhouse as a bare host would.

The commands are those of docs/installing.md. This needs only the standard library.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "installing.md"
IMPORTS = {
    "web": "hypercorn.trio, jinja2, prometheus_client, starlette.applications",
    "condor": "classad2, htcondor2",
}
IMPORTS["all"] = ", ".join(IMPORTS.values())
C_LIBRARY = re.compile(r"(linux-vdso|ld|libc|libm|libdl|libpthread|librt)[-.\d]")


def documented_commands(extras):
    _, on_the_host = re.findall(r"^```sh\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    return on_the_host.replace("[all]", f"[{extras}]" if extras else "").splitlines()


def foreign_libraries(extension):
    """What it loads besides the C library."""
    lines = subprocess.check_output(["ldd", extension], text=True).splitlines()
    names = (Path(line.split()[0]).name for line in lines if "statically" not in line)
    return sorted(name for name in names if not C_LIBRARY.match(name))


def check(wheelhouse, extras, host):
    shutil.copytree(wheelhouse, host / "wheelhouse")
    (host / "bin").mkdir()
    (host / "bin/python3").symlink_to(Path(sys.executable).resolve())
    # Built from nothing, so that no index, compiler or installed package can leak in.
    env = {
        "PATH": str(host / "bin"),
        "HOME": str(host),
        "LANG": "C.UTF-8",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_CACHE_DIR": "1",
        "PIP_ONLY_BINARY": ":all:",
        "PIP_QUIET": "1",
    }

    def run(command):
        print(f"$ {command}", flush=True)
        done = subprocess.run(command, shell=True, cwd=host, env=env, stdin=subprocess.DEVNULL)
        if done.returncode:
            sys.exit(f"the wheelhouse is not enough: {command} ended with {done.returncode}")

    *install, demo = documented_commands(extras)
    for command in install:
        run(command)
    [extension] = host.glob("staysail/lib/python*/site-packages/cproton_ffi*.so")
    if foreign := foreign_libraries(extension):
        sys.exit(f"proton needs libraries that a host may lack: {', '.join(foreign)}")
    for extra in filter(None, extras.split(",")):
        run(f"staysail/bin/python -W ignore -c 'import {IMPORTS[extra]}'")
    run(demo)


def main(folder, extras):
    if not Path(folder).is_dir():
        sys.exit(f"there is no folder {folder}; run make wheelhouse first")
    if unknown := set(extras.split(",")) - {"", *IMPORTS}:
        sys.exit(f"there is no extra {unknown.pop()!r} to check; give {', '.join(IMPORTS)} or none")
    with tempfile.TemporaryDirectory(prefix="staysail-") as host:
        check(folder, extras, Path(host))


if __name__ == "__main__":
    main(*sys.argv[1:])
