"""Reads Kafka's tree from ZooKeeper, and nothing else."""
