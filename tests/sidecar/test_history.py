"""The memory of the process table."""

import os
import subprocess

from staysail_plugins.process.history import History


def test_a_process_is_known_as_a_zombie_and_after_it_has_gone():
    history, argv = History(), ("sh", "-c", "echo; read _", "mark")
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        history.sample()
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        history.sample()
        assert history.identify(process.pid).argv == argv
        assert History().identify(process.pid).argv == ("[sh]",)
    history.sample()

    gone = history.identify(process.pid, os.getuid())

    assert gone.argv == argv
    assert history.ancestors(gone)[0].pid == os.getpid()
    assert history.identify(process.pid, os.getuid() + 1) is None
    assert History().identify(process.pid) is None
