"""A model of Kafka's controller and brokers. Each operation yields after every write to ZooKeeper."""

from tests.support.builder.cluster import get_config_path, get_state_path, get_topic_path

BROKERS = (1, 2, 3, 4)
TOPIC_NAMES = ("orders", "clicks", "views")


class ControllerModel:
    def __init__(self, kafka, random):
        self.kafka = kafka
        self.random = random
        # Each partition that was elected uncleanly, in order.
        self.unclean = []
        self._next_producer_id = 0

    def run_random_operation(self):
        """One random operation, which writes nothing if the cluster gives it nothing to do."""
        operations = [self.start, self.start, self.catch_up, self.catch_up]
        if self.kafka.live:
            operations += [self.create, self.grow, self.delete, self.kill, self.shut_down, self.fail_over]
            operations += [
                self.shrink_isr,
                self.move,
                self.move,
                self.elect_preferred,
                self.elect_uncleanly,
                self.allocate_producer_ids,
            ]
        return self.random.choice(operations)()

    @property
    def topics(self):
        return [topic for topic in TOPIC_NAMES if get_topic_path(topic) in self.kafka.nodes]

    def partitions(self):
        """(topic, partition) of each that has a state and is not being deleted."""
        nodes = self.kafka.nodes
        kept = (topic for topic in self.topics if f"/admin/delete_topics/{topic}" not in nodes)
        assigned = ((t, int(p)) for t in kept for p in nodes[get_topic_path(t)]["partitions"])
        return [topic_partition for topic_partition in assigned if get_state_path(*topic_partition) in nodes]

    def replicas(self, topic_partition):
        return self.kafka.nodes[get_topic_path(topic_partition[0])]["partitions"][str(topic_partition[1])]

    def state(self, topic_partition):
        state = self.kafka.nodes[get_state_path(*topic_partition)]
        return state["leader"], state["isr"]

    def get_outage_labels(self):
        """The labels of what is really not being served, and will not be until a broker returns."""
        if not self.kafka.live:
            return {"cluster-down cluster"}
        lost = (
            topic_partition
            for topic_partition in self.partitions()
            if self.state(topic_partition)[0] == -1 and not self._filter_live(self.state(topic_partition)[1])
        )
        return {f"partition-offline {topic}-{partition}" for topic, partition in lost}

    def list_online_partitions(self):
        partitions = [
            topic_partition
            for topic_partition in self.partitions()
            if self.state(topic_partition)[0] in self.kafka.live
        ]
        return self.random.sample(partitions, len(partitions))

    def create(self):
        for topic in self._sample_one(name for name in TOPIC_NAMES if name not in self.topics):
            replicas = self._sample_brokers()
            yield self.kafka.configure({}, f"topics/{topic}")
            yield self.kafka.create_topic(topic, replicas, states=False)
            yield self.kafka.write(f"{get_topic_path(topic)}/partitions")
            yield from self._initialise((topic, 0))

    def grow(self):
        for topic in self._sample_one(self.topics):
            topic_partition = topic, len(self.kafka.nodes[get_topic_path(topic)]["partitions"])
            yield self.kafka.assign(self._sample_brokers(), *topic_partition)
            yield from self._initialise(topic_partition)

    def delete(self):
        for topic in self._sample_one(self.topics):
            own = [topic_partition for topic_partition in self.partitions() if topic_partition[0] == topic]
            if any(
                self._filter_live(self.replicas(topic_partition)) != self.replicas(topic_partition)
                for topic_partition in own
            ):
                return
            yield self.kafka.mark_for_deletion(topic)
            for topic_partition in own:
                yield self.kafka.set_leader(-1, self.state(topic_partition)[1][:1], *topic_partition)
            subtree = [
                path for path in self.kafka.nodes if f"{path}/".startswith(f"{get_topic_path(topic)}/")
            ]
            for path in (
                *sorted(subtree, reverse=True),
                get_config_path(topic),
                f"/admin/delete_topics/{topic}",
            ):
                yield self.kafka.delete(path)

    def kill(self, broker=None):
        yield self.kafka.stop(broker or self.random.choice(self.kafka.live))
        yield from self._reconcile_partitions()

    def shut_down(self):
        broker = self.random.choice(self.kafka.live)
        for topic_partition in self.list_online_partitions():
            leader, isr = self.state(topic_partition)
            if broker in isr and len(isr) > 1:
                rest = [member for member in isr if member != broker]
                yield self.kafka.set_leader(rest[0] if leader == broker else leader, rest, *topic_partition)
        yield from self.kill(broker)

    def start(self):
        for broker in self._sample_one(broker for broker in BROKERS if broker not in self.kafka.live):
            yield self.kafka.start(broker)
            yield from self._reconcile_partitions()

    def fail_over(self):
        yield self.kafka.delete("/controller")
        yield from self._reconcile_partitions()

    def catch_up(self):
        for topic_partition in self.list_online_partitions():
            isr = self.state(topic_partition)[1]
            if behind := [
                broker for broker in self._filter_live(self.replicas(topic_partition)) if broker not in isr
            ]:
                yield self.kafka.state(*topic_partition, isr=isr + behind)

    def shrink_isr(self):
        for topic_partition in self._sample_one(
            topic_partition
            for topic_partition in self.list_online_partitions()
            if len(self.state(topic_partition)[1]) > 1
        ):
            yield self.kafka.state(*topic_partition, isr=[self.state(topic_partition)[0]])

    def move(self):
        for topic_partition in self._sample_one(self.list_online_partitions()):
            old, target, (leader, isr) = (
                self.replicas(topic_partition),
                self._sample_brokers(),
                self.state(topic_partition),
            )
            adding, removing = [b for b in target if b not in old], [b for b in old if b not in target]
            yield self.kafka.assign(
                target + removing, *topic_partition, adding=adding or None, removing=removing or None
            )
            yield self.kafka.set_leader(leader, isr, *topic_partition)
            is_cancelled = self.random.random() < 0.4
            joined = [broker for broker in target if broker not in isr][: 1 if is_cancelled else None]
            yield self.kafka.state(*topic_partition, isr=isr + joined)
            if is_cancelled:
                yield self.kafka.assign(old, *topic_partition)
                yield self.kafka.set_leader(
                    leader, [broker for broker in isr + joined if broker in old], *topic_partition
                )
                return
            if leader not in target:
                yield self.kafka.set_leader(target[0], isr + joined, *topic_partition)
            yield self.kafka.set_leader(self.state(topic_partition)[0], target, *topic_partition)
            yield self.kafka.assign(target, *topic_partition)

    def elect_preferred(self):
        for topic_partition in self.list_online_partitions():
            (leader, isr), preferred = self.state(topic_partition), self.replicas(topic_partition)[0]
            if preferred != leader and preferred in isr:
                yield self.kafka.set_leader(preferred, isr, *topic_partition)

    def elect_uncleanly(self):
        for topic_partition in self.partitions():
            if self.state(topic_partition)[0] == -1 and (
                alive := self._filter_live(self.replicas(topic_partition))
            ):
                self.unclean.append(topic_partition)
                yield self.kafka.set_leader(alive[0], alive[:1], *topic_partition, leader_recovery_state=1)
                yield self.kafka.state(*topic_partition, leader_recovery_state=...)

    def allocate_producer_ids(self):
        self._next_producer_id += 1000
        yield self.kafka.allocate_producer_ids(self._next_producer_id, self._next_producer_id + 999)

    def _reconcile_partitions(self):
        """Elect a controller if there is none, which then updates every partition."""
        if not self.kafka.live:
            return
        if "/controller" not in self.kafka.nodes:
            yield self.kafka.elect(self.random.choice(self.kafka.live))
        for topic_partition in self.partitions():
            leader, isr = self.state(topic_partition)
            alive = self._filter_live(isr)
            if alive and (alive != isr or leader not in alive):
                yield self.kafka.set_leader(leader if leader in alive else alive[0], alive, *topic_partition)
            elif not alive and leader != -1:
                yield self.kafka.set_leader(-1, [leader], *topic_partition)

    def _initialise(self, topic_partition):
        yield self.kafka.write(get_state_path(*topic_partition).removesuffix("/state"))
        yield self.kafka.write(
            get_state_path(*topic_partition), self.kafka.build_initial_state(self.replicas(topic_partition))
        )

    def _filter_live(self, brokers):
        return [broker for broker in brokers if broker in self.kafka.live]

    def _sample_brokers(self):
        return self.random.sample(self.kafka.live, self.random.randint(1, min(3, len(self.kafka.live))))

    def _sample_one(self, choices):
        choices = list(choices)
        return self.random.sample(choices, min(1, len(choices)))
