"""The Kafka releases that the lab runs, and what each can do."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Release:
    version: str
    scala: str

    def __str__(self) -> str:
        return self.version

    def is_at_least(self, major: int, minor: int) -> bool:
        return tuple(int(part) for part in self.version.split(".")[:2]) >= (major, minor)

    @property
    def has_incremental_configs(self) -> bool:
        return self.is_at_least(2, 3)

    @property
    def has_election_api(self) -> bool:
        return self.is_at_least(2, 4)

    @property
    def has_reassignment_api(self) -> bool:
        """KIP-455, without which a reassignment cannot be cancelled."""
        return self.is_at_least(2, 4)

    @property
    def has_migration(self) -> bool:
        return self.is_at_least(3, 6)

    @property
    def has_old_consumer(self) -> bool:
        return not self.is_at_least(2, 0)


KAFKA_3_9 = Release("3.9.2", scala="2.13")  # ZooKeeper 3.8.4
KAFKA_2_8 = Release("2.8.2", scala="2.13")  # ZooKeeper 3.5.9: no multi-read
KAFKA_1_1 = Release("1.1.1", scala="2.12")  # ZooKeeper 3.4.10: no multi-read

RELEASES = (KAFKA_3_9, KAFKA_2_8, KAFKA_1_1)
