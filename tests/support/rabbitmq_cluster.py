"""A throw-away cluster of RabbitMQ nodes.

AMQP, Erlang's distribution and the one epmd all listen on loopback alone. Every call blocks.
"""

import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from staysail.testing._processes import ProcessGroup
from support.rabbitmq import RabbitMQ

__all__ = ["Cluster", "Node"]


class Node(RabbitMQ):
    """One member. It has every fault and every tool of a lone node."""

    def _enrol(self, nodes: list["Node"], cookie: str, net_ticktime: int) -> None:
        self._epmd_port = nodes[0]._epmd_port
        self._net_ticktime = net_ticktime
        (self.folder / ".erlang.cookie").write_text(cookie)
        if self is nodes[0]:
            return
        with (self.folder / "rabbitmq.conf").open("a") as config:
            print("cluster_formation.peer_discovery_backend = classic_config", file=config)
            for number, node in enumerate([nodes[0], self], 1):
                print(f"cluster_formation.classic_config.nodes.{number} = {node.name}", file=config)

    def _environment(self) -> dict[str, str]:
        # rabbitmq.conf is too late for this, as our nodes have begun distribution by then.
        env = super()._environment()
        return env | {
            "ERL_AFLAGS": f"{env['ERL_AFLAGS']} -kernel net_ticktime {self._net_ticktime}"
        }

    def _start_epmd(self, group: ProcessGroup) -> None:
        """The cluster runs it, as it has to outlive each node."""

    def peers(self) -> list[str]:
        """Return the names of the nodes that this one takes to be running, its own included."""
        return sorted(self._evaluate("rabbit_nodes:list_running()"))

    @contextmanager
    def killed(self) -> Iterator[None]:
        """End the node with SIGKILL, and start it again afterwards."""
        self.kill()
        yield
        self.start()


class Cluster:
    """Entering starts the `nodes` and waits until they have met; leaving kills them.

    The others give up on a silent node after about *net_ticktime* seconds.
    """

    def __init__(self, folder: Path, size: int = 3, *, net_ticktime: int = 60) -> None:
        with ExitStack() as stack:
            self.nodes: list[Node] = []
            for number in range(size):
                self.nodes.append(Node(Path(folder) / str(number), f"rabbit{number}@localhost"))
                stack.callback(self.nodes[-1].close)
            cookie = secrets.token_hex(20)
            for node in self.nodes:
                node._enrol(self.nodes, cookie, net_ticktime)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        with self._stack:
            epmd = ProcessGroup()
            self._stack.callback(epmd.kill)
            RabbitMQ._start_epmd(self.nodes[0], epmd)
            self.nodes[0].start()  # the others join it
            self.start()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def urls(self, first: int = 0) -> list[str]:
        """Return every node's URL, beginning with that of node number *first*."""
        size = len(self.nodes)
        return [self.nodes[(first + step) % size].url() for step in range(size)]

    def start(self) -> None:
        """Start the nodes that are down, and return once each sees all the others."""
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            list(pool.map(Node.start, self.nodes))
        names = sorted(node.name for node in self.nodes)
        self.nodes[0]._wait(
            "meet the other nodes", lambda: all(node.peers() == names for node in self.nodes)
        )
