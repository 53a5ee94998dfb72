"""A throw-away HTCondor pool on loopback, whose processes cannot outlive the tests.

Under root the daemons run as ``daemon`` and jobs as the user who submitted them, as in production.
Under anybody else everything runs as that user.
"""

import contextlib
import json
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from staysail.testing._processes import ProcessGroup
from support.condor_install import Unavailable, locate
from support.services import go_without
from support.waiting import PATIENCE, eventually

ROOT = os.geteuid() == 0
#: Who submits, and somebody else. Both exist on every Linux; the pool creates no user.
USER = "bin" if ROOT else pwd.getpwuid(os.geteuid()).pw_name
OTHER_USER = "nobody"
needs_root = pytest.mark.skipif(not ROOT, reason="only root can act as several users")

_CONFIG = """
RELEASE_DIR = {release}
LIBEXEC = $(RELEASE_DIR)/libexec/condor
LOCAL_DIR = {folder}
LOG = $(LOCAL_DIR)/log
SPOOL = $(LOCAL_DIR)/spool
EXECUTE = $(LOCAL_DIR)/execute
LOCK = $(LOCAL_DIR)/lock
RUN = $(LOCAL_DIR)/lock
LOCAL_DISK_LOCK_DIR = $(LOCK)/files
SEC_PASSWORD_DIRECTORY = $(LOCAL_DIR)/passwords
SEC_TOKEN_SYSTEM_DIRECTORY = $(LOCAL_DIR)/tokens
LOCAL_CONFIG_DIR =
LOCAL_CONFIG_FILE =
USER_CONFIG_FILE =
CONDOR_IDS = {ids}
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD

# Nothing leaves the machine, and nothing about the machine is changed.
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:{port}
NETWORK_INTERFACE = 127.0.0.1
NETWORK_HOSTNAME = localhost
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
USE_SHARED_PORT = false
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
ENABLE_KERNEL_TUNING = false
DISCARD_SESSION_KEYRING_ON_STARTUP = false
BASE_CGROUP =
MOUNT_UNDER_SCRATCH =
MAIL = /bin/true
SENDMAIL = /bin/true
PREEN =
CREATE_CORE_FILES = false
# Every process stays in the group that the watchdog kills.
USE_PROCESS_GROUPS = false

UID_DOMAIN = localhost
FILESYSTEM_DOMAIN = localhost
TRUST_UID_DOMAIN = true
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
SEC_CLIENT_AUTHENTICATION_METHODS = FS
SEC_READ_AUTHENTICATION = OPTIONAL
# Newer bindings cannot log in to 23.9 otherwise. It weakens a check: never copy it to a real pool.
SEC_FS_ENFORCE_CHANNEL_BINDING = false
ADMINS = condor@*, {admins}
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = $(ADMINS), *@matchsession
ALLOW_NEGOTIATOR = $(ADMINS)
ALLOW_ADMINISTRATOR = $(ADMINS)
ALLOW_CONFIG = $(ADMINS)
ENABLE_RUNTIME_CONFIG = true
SETTABLE_ATTRS_CONFIG = *

NUM_CPUS = 4
MEMORY = 4096
NUM_SLOTS_TYPE_1 = 4
SLOT_TYPE_1 = 1/4
SLOT_TYPE_1_PARTITIONABLE = false
RUNBENCHMARKS = false
STARTD_DETECT_GPUS =
FILETRANSFER_PLUGINS =
SINGULARITY =
DOCKER =
JAVA =
UPDATE_INTERVAL = 2
MASTER_UPDATE_INTERVAL = 2
COLLECTOR_UPDATE_INTERVAL = 2
NEGOTIATOR_UPDATE_INTERVAL = 2
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
MASTER_BACKOFF_CONSTANT = 1
MASTER_BACKOFF_CEILING = 1
MASTER_CHECK_NEW_EXEC_INTERVAL = 0
CONDOR_FSYNC = false
"""
_LOGS = {"schedd": "SchedLog", "startd": "StartLog"}
_SLEEPER = {"executable": "/bin/sleep", "arguments": "600", "transfer_executable": "false"}


def require_condor():
    """Where HTCondor is. Without it the test is skipped, except in CI."""
    try:
        return locate()
    except Unavailable as reason:
        go_without("HTCondor", reason)


@contextlib.contextmanager
def open_folder():
    """A temporary folder that every user can enter, which pytest's own are not."""
    folder = Path(tempfile.mkdtemp(prefix="pool-"))
    try:
        folder.chmod(0o755)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class Pool:
    """Master, collector, negotiator, schedd and a startd of four slots. ``with`` runs it.

    Every user must be able to enter *folder*. *config* overrides settings, and *env* is added to
    the master's environment. Daemons are named in lower case: ``"schedd"``.
    """

    def __init__(self, folder, config=None, env=None):
        self.release, self.folder = locate(), Path(folder)
        self.config_file = self.folder / "condor_config"
        self.log, self.spool = self.folder / "log", self.folder / "spool"
        self.queue_log = self.spool / "job_queue.log"
        self._account = pwd.getpwnam("daemon" if ROOT else USER)
        self._config, self._env = {}, dict(env or {})
        self._group = self._master = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.folder.mkdir(exist_ok=True)
        self.folder.chmod(0o755)
        for name in ("log", "spool", "execute", "lock"):
            self._folder(name, self._account)
        self.configure(config or {})

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def configure(self, config):
        """Change settings in the file. Running daemons read it at ``condor_reconfig``."""
        self._config |= config
        account = self._account
        text = _CONFIG.format(
            release=self.release,
            folder=self.folder,
            port=self.port,
            ids=f"{account.pw_uid}.{account.pw_gid}",
            admins=f"root@*, {account.pw_name}@*",
        )
        text += "".join(f"{name} = {value}\n" for name, value in self._config.items())
        self.config_file.write_text(text)
        self.config_file.chmod(0o644)

    @property
    def environment(self):
        """What to add to a process's environment, so that tools and bindings use this pool."""
        path = f"{self.release}/bin:{self.release}/sbin:{os.environ['PATH']}"
        return {"CONDOR_CONFIG": str(self.config_file), "PATH": path}

    def start(self):
        """Start the pool unless it runs, and wait until its daemons have advertised themselves."""
        if self._master is None or self._master.poll() is not None:
            self.kill()
            self._group = ProcessGroup()
            self._master = self._group.spawn(
                [self.release / "sbin/condor_master", "-f"],
                env=self.environment | self._env,
                log=self.folder / "master.out",
            )
        eventually(self._ready)

    def stop(self, fast=True):
        """Have the master stop the pool. Returns its exit status."""
        self._master.send_signal(signal.SIGQUIT if fast else signal.SIGTERM)
        try:
            return self._master.wait(PATIENCE)
        finally:
            self.kill()

    def kill(self):
        """Kill every process of the pool at once."""
        if self._group is not None:
            processes = self.processes()
            self._group.kill()
            self._group = self._master = None
            eventually(lambda: not any(map(is_alive, processes)))

    def restart(self, daemon=None, how=signal.SIGQUIT):
        """Restart the pool, or signal one daemon and wait until the master has replaced it."""
        if daemon is None:
            self.stop()
        else:
            old = self.pid(daemon)
            os.kill(old, how)
            eventually(lambda: self.pid(daemon) not in (old, None))
        self.start()

    def pid(self, daemon):
        """The daemon's process id, or None."""
        if daemon == "master":
            return self._master and self._master.pid
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if process.ppid() == self._master.pid and is_alive(process):
                    if process.name() == f"condor_{daemon}":
                        return process.pid
        return None

    @contextlib.contextmanager
    def frozen(self, daemon):
        process = psutil.Process(self.pid(daemon))
        process.suspend()
        try:
            eventually(lambda: process.status() == psutil.STATUS_STOPPED)
            yield
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()

    def log_of(self, daemon):
        """The path of the daemon's log."""
        return self.log / _LOGS.get(daemon, f"{daemon.title()}Log")

    def home(self, user=USER):
        """A folder of that user's, where its jobs start."""
        return self._folder(f"home-{user}", pwd.getpwnam(user))

    def run(self, tool, *arguments, user=None, input="", check=True, timeout=PATIENCE):
        """Run one of HTCondor's tools, as the administrator or as *user*. Returns its output."""
        switch = {}
        if user and ROOT:
            switch = {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []}
        result = subprocess.run(
            [tool, *map(str, arguments)],
            env=self.environment,
            cwd=self.home(user) if user else self.folder,
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
            **switch,
        )
        assert not (check and result.returncode), f"{tool}: {result.stdout}{result.stderr}"
        return result.stdout

    def submit(self, description=None, *, count=1, user=USER, timeout=PATIENCE, **commands):
        """Submit jobs that sleep unless told otherwise, and return their cluster's number.

        ``submit(count=3, hold=True)``, ``submit({"+Colour": '"red"'}, arguments="1")``
        """
        commands = _SLEEPER | dict(description or {}) | commands
        text = "".join(f"{name} = {value}\n" for name, value in commands.items())
        text += f"queue {count}\n"
        output = self.run("condor_submit", "-terse", user=user, input=text, timeout=timeout)
        return int(output.partition(".")[0])

    def jobs(self, *attributes, constraint="true"):
        """The schedd's own answer: ``{"1.0": {"JobStatus": 1, ...}}``, whole ads by default."""
        only = ["-attributes", ",".join(["ClusterId", "ProcId", *attributes])] if attributes else []
        text = self.run("condor_q", "-allusers", "-json", "-constraint", constraint, *only)
        return {f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in json.loads(text.strip() or "[]")}

    def wait_for_status(self, job, status):
        """Wait until *job*, such as ``"1.0"``, has that JobStatus: 1 idle, 2 running, 5 held."""
        eventually(lambda: self.jobs("JobStatus").get(job, {}).get("JobStatus") == status)

    def clean(self):
        """Bring back stopped daemons, and empty the queue."""
        if self._master is not None and self._master.poll() is None:
            for daemon in self._daemons():
                if self.pid(daemon) is None:
                    self.run("condor_on", "-daemon", daemon)
        self.start()
        if "schedd" in self._daemons() and self.jobs("JobStatus"):
            self.run("condor_rm", "-all", check=False)
            self.run("condor_rm", "-all", "-forcex", check=False)
            eventually(lambda: not self.jobs("JobStatus"))

    def _daemons(self):
        names = re.findall(r"\w+", self.run("condor_config_val", "DAEMON_LIST").lower())
        return [name for name in ("collector", "negotiator", "schedd", "startd") if name in names]

    def _ready(self):
        assert self._master.poll() is None, f"the master has ended:\n{self._last_words()}"
        daemons = self._daemons()
        if not all(map(self.pid, daemons)):
            return False
        if "collector" in daemons:
            types = {"negotiator": "Negotiator", "schedd": "Scheduler", "startd": "Machine"}
            known = self.run("condor_status", "-any", "-af", "MyType", check=False).split()
            if not known or any(types[name] not in known for name in daemons if name in types):
                return False
        if "schedd" in daemons:
            return "Total" in self.run("condor_q", "-totals", check=False)
        return True

    def _last_words(self):
        files = (self.folder / "master.out", self.log_of("master"))
        return "".join(file.read_text()[-2000:] for file in files if file.exists())

    def processes(self):
        """The master and all its descendants."""
        try:
            master = psutil.Process(self._master.pid)
            return [master, *master.children(recursive=True)]
        except (AttributeError, psutil.NoSuchProcess):
            return []

    def _folder(self, name, account):
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        if ROOT:
            os.chown(folder, account.pw_uid, account.pw_gid)
        return folder


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
