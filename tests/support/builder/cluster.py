"""A Kafka cluster's tree, with the payloads, sessions and stats that Kafka gives it."""

from base64 import urlsafe_b64encode
from uuid import uuid4

from tests.support.builder.tree import Tree, drop_omitted_fields

TOPIC = "orders"
KRAFT_NODE = 3000
REASSIGNMENT_PATH = "/admin/reassign_partitions"
ELECTION_PATH = "/admin/preferred_replica_election"
PRODUCER_ID_BLOCK_PATH = "/latest_producer_id_block"

_CONTAINERS = (
    "/brokers/ids",
    "/brokers/topics",
    "/config/topics",
    "/admin/delete_topics",
    PRODUCER_ID_BLOCK_PATH,
)


def generate_id():
    return urlsafe_b64encode(uuid4().bytes).decode().rstrip("=")


def get_topic_path(topic=TOPIC):
    return f"/brokers/topics/{topic}"


def get_state_path(topic=TOPIC, partition=0):
    return f"{get_topic_path(topic)}/partitions/{partition}/state"


def get_config_path(topic=TOPIC):
    return f"/config/topics/{topic}"


class Cluster(Tree):
    """Starts healthy: the first broker is the controller, and `orders` has one partition on three.

    `version` is that of the registrations: 5 from Kafka 2.7, 4 from 0.10.2, 2 for 0.9, 1 for 0.8.
    Each method does only what it says, so a stopped broker stays a leader until `lead` is called.
    In any `**fields`, the value `...` leaves the field out.
    """

    def __init__(self, sessions, brokers=(1, 2, 3), version=5, topics=None, cluster_id=None):
        super().__init__(sessions)
        self.version = version
        self.epoch = 0
        self.cluster_id = cluster_id or generate_id()
        identity = [("/cluster/id", {"version": "1", "id": self.cluster_id})] if version >= 4 else []
        self.write_all([*((path, None) for path in _CONTAINERS), ("/controller_epoch", "0"), *identity])
        for broker in brokers:
            self.start(broker)
        if brokers:
            self.elect(brokers[0])
        for topic, replicas in ({TOPIC: [list(brokers[:3])]} if topics is None else topics).items():
            self.create_topic(topic, *replicas)

    @property
    def live(self):
        names = (path.removeprefix("/brokers/ids/") for path in self.nodes)
        return sorted(int(name) for name in names if name.isdecimal())

    def start(self, broker, session=None, **fields):
        """Register a broker, in place of any earlier registration."""
        host = f"kafka-{broker}.test"
        defaults = {"version": self.version, "host": host, "port": 9092, "jmx_port": -1, "timestamp": "1"}
        if self.version >= 2:
            defaults["endpoints"] = [f"PLAINTEXT://{host}:9092"]
        if self.version >= 4:
            defaults["listener_security_protocol_map"] = {"PLAINTEXT": "PLAINTEXT"}
        self.delete(f"/brokers/ids/{broker}")
        self.write(
            f"/brokers/ids/{broker}", drop_omitted_fields(defaults | fields), session or f"broker {broker}"
        )

    def stop(self, *brokers):
        """End the brokers' sessions, which takes /controller along if one of them holds it."""
        controller = self.nodes.get("/controller")
        controller_paths = (
            ["/controller"] if isinstance(controller, dict) and controller["brokerid"] in brokers else []
        )
        self.delete(*(f"/brokers/ids/{broker}" for broker in brokers), *controller_paths)

    def elect(self, broker, epoch=None, kraft_epoch=-1):
        """Create /controller and write the epoch, by default the next one, in one transaction."""
        epoch = self.epoch + 1 if epoch is None else epoch
        skipped = [("/controller_epoch", str(between)) for between in range(self.epoch + 1, epoch)]
        payload = {"version": 2, "brokerid": broker, "timestamp": "1", "kraftControllerEpoch": kraft_epoch}
        self.delete("/controller")
        self.write_all(skipped if "/controller_epoch" in self.nodes else [("/controller_epoch", "0")])
        writes = [("/controller", payload), ("/controller_epoch", str(epoch))]
        self.write_all(writes, None if kraft_epoch > 0 else f"broker {broker}")
        self.epoch = epoch

    def create_topic(self, topic, *replicas, config=None, states=True, **fields):
        """Takes one list of brokers for each partition."""
        partitions = {str(number): brokers for number, brokers in enumerate(replicas)}
        assignment = {"version": 1, "partitions": partitions}
        if self.version >= 5:
            moves = {"adding_replicas": {}, "removing_replicas": {}}
            assignment |= {"version": 3, "topic_id": generate_id(), **moves}
        writes = [(get_config_path(topic), {"version": 1, "config": config or {}})]
        writes += [(get_topic_path(topic), drop_omitted_fields(assignment | fields))]
        for number, brokers in partitions.items() if states else ():
            writes.append((get_state_path(topic, number), self.build_initial_state(brokers)))
        self.write_all(writes)

    def build_initial_state(self, isr):
        return {"version": 1, "leader": isr[0], "leader_epoch": 0, "controller_epoch": self.epoch, "isr": isr}

    def assign(self, replicas, topic=TOPIC, partition=0, adding=None, removing=None):
        """Rewrite one partition's entry in the assignment."""
        changes = {"partitions": replicas, "adding_replicas": adding, "removing_replicas": removing}
        assignment = dict(self.nodes[get_topic_path(topic)])
        for field, brokers in changes.items():
            entry = {str(partition): ... if brokers is None else brokers}
            if brokers is not None or field in assignment:
                assignment[field] = drop_omitted_fields(assignment.get(field, {}) | entry)
        self.write(get_topic_path(topic), assignment)

    def state(self, topic=TOPIC, partition=0, **fields):
        """Change a state and leave its epochs, as a leader does with its ISR, or a person with anything."""
        self.edit(get_state_path(topic, partition), **fields)

    def set_leader(self, leader, isr, topic=TOPIC, partition=0, times=1, **fields):
        """Write a state as the controller does: each time with the next leader epoch."""
        path = get_state_path(topic, partition)
        state = self.nodes[path] | {"leader": leader, "isr": isr, "controller_epoch": self.epoch} | fields
        epochs = range(state["leader_epoch"] + 1, state["leader_epoch"] + 1 + times)
        self.write_all((path, drop_omitted_fields(state | {"leader_epoch": epoch})) for epoch in epochs)

    def configure(self, config, entity=f"topics/{TOPIC}"):
        self.write(f"/config/{entity}", {"version": 1, "config": config})

    def mark_for_deletion(self, topic=TOPIC):
        self.write(f"/admin/delete_topics/{topic}")

    def delete_topic(self, topic=TOPIC):
        """Delete a topic as Kafka does, which leaves a trace in the stat of /admin/delete_topics."""
        self.mark_for_deletion(topic)
        self.delete(get_topic_path(topic), get_config_path(topic), f"/admin/delete_topics/{topic}")

    def copy_topic(self, topic=TOPIC):
        """Return the topic's znodes as writes, which `write_all` restores."""
        topic_paths = (path for path in self.nodes if f"{path}/".startswith(f"{get_topic_path(topic)}/"))
        return [(path, self.nodes[path]) for path in sorted(topic_paths)]

    def request_reassignment(self, replicas, topic=TOPIC, partition=0):
        entry = {"topic": topic, "partition": partition, "replicas": replicas}
        self.write(REASSIGNMENT_PATH, {"version": 1, "partitions": [entry]})

    def request_election(self, topic=TOPIC, partition=0):
        self.write(ELECTION_PATH, {"version": 1, "partitions": [{"topic": topic, "partition": partition}]})

    def allocate_producer_ids(self, start, end):
        self.write(
            PRODUCER_ID_BLOCK_PATH,
            {"version": 1, "broker": 1, "block_start": str(start), "block_end": str(end)},
        )

    def migrate(self, offset=100, kraft_epoch=1):
        """Hand the cluster to a KRaft controller."""
        self.elect(KRAFT_NODE, kraft_epoch=kraft_epoch)
        self.write_migration_state(offset, kraft_epoch)

    def write_migration_state(self, offset, kraft_epoch=1):
        controller = {"kraft_controller_id": KRAFT_NODE, "kraft_controller_epoch": kraft_epoch}
        metadata = {"kraft_metadata_offset": offset, "kraft_metadata_epoch": kraft_epoch}
        self.write("/migration", {"version": 0, **controller, **metadata})

    def join(self, member, subscription=None, group="billing", pattern="static"):
        payload = {"version": 1, "subscription": subscription or {TOPIC: 1}, "pattern": pattern}
        self.write(f"/consumers/{group}/ids/{member}", payload, "consumer")

    def set_partition_owners(self, *threads, topic=TOPIC, group="billing"):
        """Takes the owner of each partition in turn, or None for no owner."""
        owners = ((f"/consumers/{group}/owners/{topic}/{n}", name) for n, name in enumerate(threads) if name)
        self.write_all(owners, "consumer")

    def commit(self, offset, topic=TOPIC, partition=0, group="billing"):
        self.write(f"/consumers/{group}/offsets/{topic}/{partition}", str(offset))
