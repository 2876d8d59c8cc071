"""A ZooKeeper (by default PySpark's 3.9) with any settings: standalone, secured or as an ensemble."""

from contextlib import ExitStack, contextmanager

from kafka_audit.runtime.embedded_zookeeper import list_zookeeper_jars, send_four_letter_word
from tests.support.lab.jvm import Server, write_properties
from tests.support.lab.ports import HOST, find_free_port
from tests.support.lab.waiting import wait_until

SASL = {"authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider"}


class ConfiguredZooKeeper(Server):
    def __init__(self, directory, settings=None, *, jars=None, jvm_options=(), jaas=None, heap_mb=256):
        super().__init__(jars or list_zookeeper_jars(), directory)
        self.port = find_free_port()
        self.address = f"{HOST}:{self.port}"
        self.settings = {
            "dataDir": self.data,
            "clientPortAddress": HOST,
            "clientPort": self.port,
            "maxClientCnxns": 0,
            "forceSync": "no",
            "preAllocSize": 4096,
            "admin.enableServer": "false",
            "4lw.commands.whitelist": "srvr,mntr",
            **(settings or {}),
        }
        self._options = ["-XX:+ExitOnOutOfMemoryError", *jvm_options]
        self.heap_mb = heap_mb
        self.data.mkdir(parents=True, exist_ok=True)
        if jaas:
            (directory / "jaas.conf").write_text(f"Server {{ {jaas}; }};")
            self.settings |= SASL
            self._options.append(f"-Djava.security.auth.login.config={directory / 'jaas.conf'}")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.launch()
        try:
            wait_until(self.mode, "ZooKeeper to serve")
        except BaseException:
            self.kill()
            raise

    def launch(self):
        config = write_properties(self.directory / "zoo.cfg", self.settings)
        main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
        self._launch(*self._options, main, config, heap_mb=self.heap_mb)

    def mode(self):
        """Return standalone, leader, follower or read-only, or "" while the server is not serving."""
        self.jvm.require_alive()
        return send_four_letter_word(self.address, "srvr").partition("Mode: ")[2].partition("\n")[0]


@contextmanager
def run_ensemble(directory):
    """Three servers with a quorum. One that loses the quorum turns read-only."""
    peers = {f"server.{n}": f"{HOST}:{find_free_port()}:{find_free_port()}" for n in (1, 2, 3)}
    settings = {"tickTime": 500, "initLimit": 60, "syncLimit": 20, **peers}
    with ExitStack() as stack:
        servers = []
        for n in (1, 2, 3):
            server = ConfiguredZooKeeper(
                directory / f"zk{n}", settings, jvm_options=["-Dreadonlymode.enabled=true"]
            )
            (server.data / "myid").write_text(str(n))
            stack.callback(server.kill)
            server.launch()
            servers.append(server)
        wait_until(
            lambda: sorted(s.mode() for s in servers) == ["follower", "follower", "leader"], "a quorum"
        )
        yield servers
