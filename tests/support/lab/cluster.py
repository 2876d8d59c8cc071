"""Three Kafka brokers and their ZooKeeper."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from tests.support.lab.admin import Admin
from tests.support.lab.node import Node
from tests.support.lab.releases import KAFKA_3_9, Release
from tests.support.lab.tree import Tree
from tests.support.lab.waiting import LabError, wait_until
from tests.support.lab.zookeeper import ZooKeeper

BROKERS = (1, 2, 3)


class Cluster:
    """A context manager that is entered healthy and kills every process on exit.

    Data and logs go to `directory` and are kept, or else to a temporary one.
    """

    server: ZooKeeper
    tree: Tree

    def __init__(
        self,
        release: Release = KAFKA_3_9,
        *,
        chroot: str = "",
        settings: Mapping[str, object] | None = None,
        directory: Path | None = None,
    ):
        self.release = release
        self.chroot = f"/{chroot.strip('/')}".rstrip("/")
        self.brokers: dict[int, Node] = {}
        self.admin = Admin(self)
        self._settings = settings or {}
        self._kept_directory = directory

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            directory = self._kept_directory or stack.enter_context(
                tempfile.TemporaryDirectory(prefix="kafka-lab-")
            )
            self.directory = Path(directory).resolve()
            self.server = stack.enter_context(ZooKeeper(self.release, self.directory / "zookeeper"))
            if self.chroot:
                with closing(Tree(self.server.address)) as root:
                    root.client.ensure_path(self.chroot)
            self.tree = Tree(self.zookeeper)
            stack.callback(lambda: self.tree.close())
            for broker in BROKERS:
                node = Node(broker, self.server.jars, self.directory / f"broker-{broker}")
                node.settings = {"broker.id": broker, "zookeeper.connect": self.zookeeper, **self._settings}
                self.brokers[broker] = node
                stack.callback(node.kill)
            self.start(*BROKERS)
            self.wait_healthy()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def zookeeper(self) -> str:
        """The connect string, with its chroot."""
        return self.server.address + self.chroot

    @property
    def bootstrap(self) -> str:
        return ",".join(node.address for node in self.brokers.values())

    def get_running_brokers(self) -> list[int]:
        return [broker for broker, node in self.brokers.items() if node.running]

    def controller(self) -> int:
        return self.wait(self.tree.controller, "a controller")

    def get_non_controllers(self) -> list[int]:
        controller = self.controller()
        return [broker for broker in self.brokers if broker != controller]

    def start(self, *brokers: int) -> None:
        # A broker exits if it finds the registration of its previous run.
        self.wait_unregistered(*brokers)
        for broker in brokers:
            self.brokers[broker].launch()
        for broker in brokers:
            self.brokers[broker].wait_started()

    def stop(self, broker: int) -> None:
        """Controlled shutdown."""
        self.brokers[broker].stop()

    def kill(self, broker: int) -> None:
        """kill -9. The registration stays until its session expires."""
        self.brokers[broker].kill()

    def pause(self, broker: int) -> None:
        self.brokers[broker].pause()

    def resume(self, broker: int) -> None:
        self.brokers[broker].resume()

    def reelect_controller(self) -> None:
        epoch = self.tree.text("/controller_epoch")
        self.tree.client.delete("/controller")
        self.wait(lambda: self.tree.text("/controller_epoch") != epoch, "a controller election")

    def restore_zookeeper(self, copy: Path) -> None:
        """Restart ZooKeeper from `server.copy_data()`, and replace `tree`, which it would refuse."""
        self.tree.close()
        self.server.restore(copy)
        self.tree = Tree(self.zookeeper)

    def wait[T](self, condition: Callable[[], T], what: str) -> T:
        """Poll for a truthy value, failing at once if a server dies by itself."""

        def check_condition() -> T:
            for server in (self.server, *self.brokers.values()):
                if server.running:
                    server.jvm.require_alive()
            return condition()

        return wait_until(check_condition, what)

    def wait_unregistered(self, *brokers: int) -> None:
        self.wait(lambda: self.tree.live_brokers().isdisjoint(brokers), f"brokers {brokers} to unregister")

    def wait_failed_over(self, broker: int) -> None:
        """Wait until the broker is not the controller, leads nothing and is in no ISR with others."""

        def has_failed_over() -> bool:
            return self.tree.controller() not in (None, broker) and not any(
                p.leader == broker or (broker in p.isr and len(p.isr) > 1) for p in self.tree.partitions()
            )

        self.wait_unregistered(broker)
        self.wait(has_failed_over, f"the failover from broker {broker}")

    def wait_healthy(self) -> None:
        problems: list[str] = []

        def is_healthy() -> bool:
            problems[:] = self.problems()
            return not problems

        try:
            self.wait(is_healthy, "a healthy cluster")
        except LabError as error:
            error.add_note("\n".join(problems[:10]))
            raise

    def problems(self) -> list[str]:
        """Return the reasons that the cluster is not healthy and idle."""
        found = [f"broker {broker} is down" for broker, node in self.brokers.items() if not node.running]
        live = self.tree.live_brokers()
        expected = {broker for broker, node in self.brokers.items() if node.settings.get("zookeeper.connect")}
        if live != expected:
            found.append(f"brokers {sorted(live)} are registered instead of {sorted(expected)}")
        if self.tree.controller() not in live and not self.tree.is_migrating():
            found.append("no live controller")
        found += [f"{request} is pending" for request in self.tree.list_pending_requests()]
        return found + [str(partition) for partition in self.tree.partitions() if not partition.healthy]
