"""Real Kafka and ZooKeeper on loopback, and the things operators do to them.

with Cluster(KAFKA_3_9, chroot="/kafka") as cluster:
    operations.populate(cluster)
    operations.rolling_restart(cluster)
"""
