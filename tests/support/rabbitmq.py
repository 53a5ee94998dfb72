"""A throw-away RabbitMQ 4 node for tests and benchmarks.

The node listens on loopback alone, keeps all its state in one folder and dies with the process
that started it. Every call blocks. `python -m support.rabbitmq` installs RabbitMQ if need be.
"""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import trustme

from staysail.testing._processes import ProcessGroup
from support.rabbitmq_install import Unavailable, erlang_programs, locate

__all__ = ["RabbitMQ", "Unavailable", "locate"]

_HOST = "127.0.0.1"
_TIMEOUT = 100.0
_ADMIN = '<<"tests">>'  # The name that the node's log gives to whoever made a change.

_CONFIG = """\
listeners.tcp.1 = {host}:{port}
listeners.ssl.1 = {host}:{tls_port}
ssl_options.cacertfile = {folder}/ca.pem
ssl_options.certfile = {folder}/server.pem
ssl_options.keyfile = {folder}/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = ANONYMOUS
auth_mechanisms.3 = EXTERNAL
"""

# For the node and for rabbitmqctl, which would otherwise listen on every interface. Schedulers
# neither spin nor bind to cores, as the code being timed shares those cores.
_ERLANG_FLAGS = (
    "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} "
    "+S 2:2 +SDcpu 1:1 +SDio 2 +sbwt none +sbwtdcpu none +sbwtdio none"
)


class RabbitMQ:
    """One node with its state in *folder*. Entering starts it; leaving kills it.

    `port` and `tls_port` stay the same until the block ends, and refuse connections while the
    node is down. The TLS certificate is for 127.0.0.1 alone, signed by `ca_file`.
    """

    def __init__(self, folder: Path, name: str = "rabbit@localhost") -> None:
        self.name = name
        self._scripts = locate()
        self._path = os.pathsep.join(
            [str(erlang_programs(self._scripts)), os.environ.get("PATH", os.defpath)]
        )
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.ca_file = self.folder / "ca.pem"
        self._console = self.folder / "console.log"
        self._ca = trustme.CA()
        self._group: ProcessGroup | None = None
        self._beam: subprocess.Popen[bytes] | None = None
        self._reservations = ExitStack()
        self.port = self._reserve_port()
        self.tls_port = self._reserve_port()
        self._distribution_port = self._reserve_port()
        self._epmd_port = self._reserve_port()
        self._write_configuration()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        """The id of the Erlang machine. It changes at each start."""
        return self._running().pid

    @property
    def running(self) -> bool:
        """Whether the node's process is alive, frozen or not."""
        return self._beam is not None and self._beam.poll() is None

    def url(
        self,
        user: str | None = "guest",
        password: str | None = "guest",
        vhost: str | None = None,
        tls: bool = False,
    ) -> str:
        """Return the node's URL, leaving out each part that is None."""
        login = ""
        if user is not None:
            secret = "" if password is None else f":{quote(password, safe='')}"
            login = f"{quote(user, safe='')}{secret}@"
        path = "" if vhost is None else f"/{quote(vhost, safe='')}"
        scheme, port = ("amqps", self.tls_port) if tls else ("amqp", self.port)
        return f"{scheme}://{login}{_HOST}:{port}{path}"

    def client_certificate(self, user: str) -> tuple[Path, Path]:
        """Return certificate and key files that log in as *user*, once that user is added."""
        certificate = self._ca.issue_cert("client.invalid", common_name=user)
        return self._save(certificate, f"client-{secrets.token_hex(4)}")

    # Life and faults

    def start(self) -> None:
        """Return once AMQP is served, starting the node unless it is running."""
        if self.running:
            return
        self.kill()
        self._group = ProcessGroup()
        try:
            self._boot(self._group)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut down in good order, as a service manager would."""
        try:
            if self.running:
                beam = self._running()
                beam.terminate()
                beam.send_signal(signal.SIGCONT)
                beam.wait(_TIMEOUT)
        finally:
            self.kill()

    def kill(self) -> None:
        """End the node with SIGKILL."""
        if self._group is not None:
            self._group.kill()
        self._group = self._beam = None

    def restart(self) -> None:
        """Stop the node if it is running, then start it on the same ports and data."""
        self.stop()
        self.start()

    def close(self) -> None:
        """Kill the node and give up its ports. The folder stays, logs included."""
        self.kill()
        self._reservations.close()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Hold the node under SIGSTOP. The kernel still accepts connections for it."""
        beam = self._running()
        beam.send_signal(signal.SIGSTOP)
        try:
            # Until the last thread has stopped, the node may still answer.
            os.waitid(os.P_PID, beam.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            yield
        finally:
            beam.send_signal(signal.SIGCONT)

    @contextmanager
    def memory_alarm(self) -> Iterator[None]:
        """Hold the node under a memory alarm.

        A new connection can send nothing. A link that is already open may still get about a
        hundred messages accepted before it stalls.
        """
        beam = self._running()
        usual = self._evaluate("vm_memory_monitor:get_vm_memory_high_watermark()")
        try:
            self._set_watermark(0.0, alarm=True)
            yield
        finally:
            if beam.poll() is None:
                self._set_watermark(usual, alarm=False)

    # Administration. A refusal by the node raises RuntimeError.

    def ctl(self, *args: str) -> str:
        """Run rabbitmqctl and return its output. It is far slower than the calls below."""
        return self._run([self._scripts / "rabbitmqctl", "--node", self.name, "--quiet", *args])

    def queues(self, vhost: str = "/") -> list[str]:
        """Return the names of all queues in *vhost*, sorted."""
        names = f"rabbit_amqqueue:list_names({_binary(vhost)})"
        return sorted(self._evaluate(f"[Name || {{resource, _, queue, Name}} <- {names}]"))

    def delete_queue(self, name: str, vhost: str = "/") -> None:
        """Delete a queue, even one that is exclusive or in use."""
        resource = f"rabbit_misc:r({_binary(vhost)}, queue, {_binary(name)})"
        self._evaluate(
            f"{{ok, Queue}} = rabbit_amqqueue:lookup({resource}),"
            f"{{ok, _}} = rabbit_amqqueue:delete(Queue, false, false, {_ADMIN}), ok"
        )

    def add_vhost(self, name: str) -> None:
        """Add a virtual host, with full permissions for guest."""
        self._evaluate(f"ok = rabbit_vhost:add({_binary(name)}, {_ADMIN})")
        self._authorize("set_permissions", "guest", name, ".*", ".*", ".*")

    def add_user(
        self,
        name: str,
        password: str,
        *,
        vhost: str = "/",
        permissions: tuple[str, str, str] = (".*", ".*", ".*"),
        topic: tuple[str, str] | None = None,
    ) -> None:
        """Add a user.

        *permissions* are the configure, write and read patterns. *topic* is the write and read
        patterns for routing keys on amq.topic.
        """
        self._authorize("add_user", name, password)
        self._authorize("set_permissions", name, vhost, *permissions)
        if topic is not None:
            self._authorize("set_topic_permissions", name, vhost, "amq.topic", *topic)

    def _authorize(self, function: str, *args: str) -> None:
        arguments = ", ".join(map(_binary, args))
        self._evaluate(f"ok = rabbit_auth_backend_internal:{function}({arguments}, {_ADMIN})")

    def _set_watermark(self, fraction: float, *, alarm: bool) -> None:
        self._evaluate(f"vm_memory_monitor:set_vm_memory_high_watermark({fraction})")
        raised = "lists:keymember({resource_limit, memory, node()}, 1, rabbit_alarm:get_alarms())"
        self._wait("change its memory alarm", lambda: self._evaluate(raised) == alarm)

    def _evaluate(self, expressions: str) -> Any:
        """Run Erlang on the node and return its value, which must fit JSON."""
        # The value comes back in a file, as the two tools print terms differently.
        answer = self.folder / f"answer-{secrets.token_hex(8)}.json"
        code = (
            f"ok = file:write_file({_binary(str(answer))},"
            f" rabbit_json:encode(begin {expressions} end))."
        )
        if erl_call := shutil.which("erl_call", path=self._path):
            address = f"{_HOST}:{self._distribution_port}"
            output = self._run([erl_call, "-address", address, "-R", "-e"], stdin=code + "\n")
        else:
            output = self.ctl("eval", code)
        if not answer.exists():
            raise RuntimeError(f"RabbitMQ refused {expressions}: {output}")
        value = json.loads(answer.read_bytes())
        answer.unlink()
        return value

    def _run(self, command: list[str | Path], *, stdin: str = "") -> str:
        result = subprocess.run(
            command,
            env=self._environment(),
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT,
        )
        if result.returncode != 0:
            raise RuntimeError(f"{Path(command[0]).name} failed: {result.stdout}{result.stderr}")
        return result.stdout

    # Setting up

    def _reserve_port(self) -> int:
        # Linux lets the node listen on a port that we have bound but do not listen on. Holding
        # it keeps other tests, and outgoing connections, from taking it while the node is down.
        holder = self._reservations.enter_context(socket.socket())
        holder.bind((_HOST, 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return int(holder.getsockname()[1])

    def _save(self, certificate: trustme.LeafCert, stem: str) -> tuple[Path, Path]:
        cert_file, key_file = self.folder / f"{stem}.pem", self.folder / f"{stem}.key"
        certificate.cert_chain_pems[0].write_to_path(cert_file)
        key_file.touch(0o600)
        certificate.private_key_pem.write_to_path(key_file)
        return cert_file, key_file

    def _write_configuration(self) -> None:
        self._ca.cert_pem.write_to_path(self.ca_file)
        self._save(self._ca.issue_cert(_HOST), "server")
        (self.folder / "rabbitmq.conf").write_text(
            _CONFIG.format(host=_HOST, port=self.port, tls_port=self.tls_port, folder=self.folder)
        )
        (self.folder / "enabled_plugins").write_text("[rabbitmq_auth_mechanism_ssl].\n")
        (self.folder / "rabbitmq-env.conf").touch()
        cookie = self.folder / ".erlang.cookie"
        cookie.touch(0o600)
        cookie.write_text(secrets.token_hex(20))

    def _environment(self) -> dict[str, str]:
        # Built from nothing, so that the settings of a real node cannot leak in.
        return {
            "PATH": self._path,
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_AFLAGS": _ERLANG_FLAGS,
            "ERL_EPMD_PORT": str(self._epmd_port),
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder / "log"),
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
            # Any free port, or the rabbitmqctl of parallel tests would contend for eleven.
            "RABBITMQ_CTL_DIST_PORT_MIN": "0",
            "RABBITMQ_CTL_DIST_PORT_MAX": "0",
            # Makes the script exec Erlang, so that our child is the node and not a shell.
            "RABBITMQ_ALLOW_INPUT": "true",
        }

    def _start_epmd(self, group: ProcessGroup) -> None:
        epmd = ["epmd", "-address", _HOST, "-port", str(self._epmd_port)]
        group.spawn(epmd, env=self._environment(), log=self._console)
        self._wait("start epmd", lambda: _listening(self._epmd_port))

    def _boot(self, group: ProcessGroup) -> None:
        self._start_epmd(group)
        # Given a name here, RabbitMQ skips its own search for epmd and its trial of the
        # distribution port, which listens on every interface.
        port = str(self._distribution_port)
        server: list[str | Path] = [self._scripts / "rabbitmq-server", "-noinput"]
        server += ["-sname", self.name]
        server += ["-kernel", "inet_dist_listen_min", port, "-kernel", "inet_dist_listen_max", port]
        self._beam = group.spawn(server, env=self._environment(), log=self._console)
        self._wait("listen", lambda: _listening(self.port) and _listening(self.tls_port))
        self._wait("finish booting", lambda: self._evaluate("rabbit:is_booted()"))

    def _wait(self, goal: str, reached: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIMEOUT
        while not reached():
            died = self._beam is not None and not self.running
            if died or time.monotonic() > deadline:
                output = self._console.read_text(errors="replace")[-4000:]
                raise RuntimeError(f"RabbitMQ in {self.folder} did not {goal}:\n{output}")
            time.sleep(0.02)

    def _running(self) -> subprocess.Popen[bytes]:
        if self._beam is None or not self.running:
            raise RuntimeError("RabbitMQ is not running")
        return self._beam


def _binary(text: str) -> str:
    """Spell *text* as an Erlang binary, in bytes so that nothing needs escaping."""
    return f"<<{','.join(map(str, text.encode()))}>>"


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1.0)
        return probe.connect_ex((_HOST, port)) == 0


if __name__ == "__main__":
    try:
        print(locate())
    except Unavailable as reason:
        sys.exit(str(reason))
