"""Changes a tree as Kafka would, as fast as it can, and remembers every state that the tree held."""

import json
import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, zip_longest

from benchmarks.trees import build_registration, encode_json

ALL_VERSIONS_MASK = -1


class Writer:
    """Moments are numbered by the writes before them, and a set of moments is a bit mask."""

    def __init__(self, kafka, seed):
        self.writes = 0
        self._client = kafka.client
        self._random = random.Random(seed)
        self._tree = dict(kafka.entries)
        self._serial = count(100)
        self._history = defaultdict(lambda: [(0, "absent")])
        self._history |= {path: [(0, data)] for path, data in self._tree.items()}
        self._history["live"] = [(0, self._get_live_brokers())]
        self.permanent_topics = sorted(p.split("/")[3] for p in self._tree if p.startswith("/config/topics/"))

    def get_version_mask(self, path, value):
        """When `path` held `value`. Each payload is written once, so it identifies its write."""
        history = self._history[path]
        mask = 0
        for (start, held), following in zip_longest(history, history[1:]):
            if held == value:
                mask |= (ALL_VERSIONS_MASK << start) & ~(
                    ALL_VERSIONS_MASK << following[0] if following else 0
                )
        return mask

    @contextmanager
    def running(self):
        stopped = False

        def run():
            # Operations overlap, as they do when several people work on a cluster.
            lanes = [
                self._reassign(),
                self._reassign_largest(),
                self._restart_brokers(),
                self._elect(),
                self._recreate(),
            ]
            while not stopped:
                next(self._random.choices(lanes, [10, 4, 1, 1, 8])[0])

        with ThreadPoolExecutor(1) as pool:
            self.work = pool.submit(run)
            try:
                yield self
            finally:
                stopped = True
            self.work.result()

    def _reassign(self):
        while True:
            topic = self._random.choice(self.permanent_topics[1:])
            partition = self._random.choice(list(self._get_assignment(topic)))
            yield self._put(
                "/admin/reassign_partitions", self._encode_unique(topic=topic, partition=partition)
            )
            yield from self._reassign_partition(topic, partition)
            yield self._delete("/admin/reassign_partitions")

    def _reassign_largest(self):
        topic = self.permanent_topics[0]
        while True:
            yield from self._reassign_partition(topic, self._random.choice(list(self._get_assignment(topic))))

    def _reassign_partition(self, topic, partition):
        assignment = self._get_assignment(topic)
        old, new = assignment[partition], self._random.sample(range(1, 7), 2)
        both = list(dict.fromkeys(new + old))
        yield self._assign(topic, assignment | {partition: both})
        yield self._write_state(topic, partition, both)
        yield self._write_state(topic, partition, new)
        yield self._assign(topic, assignment | {partition: new})

    def _restart_brokers(self):
        while True:
            broker = self._random.randint(2, 6)
            yield self._delete(f"/brokers/ids/{broker}")
            yield self._put(
                f"/brokers/ids/{broker}", self._encode_unique(**json.loads(build_registration(broker)))
            )

    def _elect(self):
        while True:
            yield self._delete("/controller")
            epoch = b"%d" % next(self._serial)
            yield self._commit({"/controller": self._encode_unique(brokerid=1), "/controller_epoch": epoch})

    def _recreate(self):
        path, config, marker = "/brokers/topics/brief", "/config/topics/brief", "/admin/delete_topics/brief"
        while True:
            yield self._put(config, self._encode_unique(config={}))
            for size in (2, 3):
                yield self._assign("brief", {str(number): [1, 2] for number in range(size)})
                for number in range(size):
                    for container in (f"{path}/partitions", f"{path}/partitions/{number}"):
                        if container not in self._tree:
                            yield self._put(container, b"")
                    yield self._write_state("brief", number, [1, 2])
            yield self._put(marker, b"")
            for node in [
                *sorted((p for p in self._tree if p.startswith(path)), reverse=True),
                config,
                marker,
            ]:
                yield self._delete(node)

    def _get_assignment(self, topic):
        return json.loads(self._tree[f"/brokers/topics/{topic}"])["partitions"]

    def _assign(self, topic, partitions):
        self._put(f"/brokers/topics/{topic}", self._encode_unique(partitions=partitions))

    def _write_state(self, topic, partition, isr):
        self._put(
            f"/brokers/topics/{topic}/partitions/{partition}/state",
            self._encode_unique(leader=isr[0], isr=isr),
        )

    def _encode_unique(self, **fields):
        return encode_json(**fields, serial=next(self._serial))

    def _get_live_brokers(self):
        return tuple(str(broker) for broker in range(1, 7) if f"/brokers/ids/{broker}" in self._tree)

    def _put(self, path, data):
        self._commit({path: data})

    def _delete(self, path):
        self._commit({path: "absent"})

    def _commit(self, changes):
        transaction = self._client.transaction()
        self.writes += 1
        for path, data in changes.items():
            if data == "absent":
                transaction.delete(path)
                del self._tree[path]
            else:
                (transaction.set_data if path in self._tree else transaction.create)(path, data)
                self._tree[path] = data
            self._history[path].append((self.writes, data))
        if self._get_live_brokers() != self._history["live"][-1][1]:
            self._history["live"].append((self.writes, self._get_live_brokers()))
        assert not any(isinstance(result, Exception) for result in transaction.commit())
