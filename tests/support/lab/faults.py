"""Real faults, made without editing a znode that holds state.

Each calls `observe` at the stages that an audit has to see, and then repairs the cluster.
"""

from tests.support.lab.cluster import BROKERS, Cluster
from tests.support.lab.operations import (
    Observer,
    build_round_robin_assignment,
    create_temporary_topic,
    generate_unique_name,
    ignore_stage,
)


def unclean_election(cluster: Cluster, observe: Observer = ignore_stage) -> str:
    """Elect a replica that lacks acknowledged records, and return the topic.

    Stages: offline (no leader, the only ISR member dead), elected.
    """
    leader, follower = cluster.get_non_controllers()
    with create_temporary_topic(
        cluster, "unclean", [[leader, follower]], {"min.insync.replicas": 1}
    ) as topic:
        cluster.stop(follower)
        cluster.wait_failed_over(follower)
        cluster.admin.produce(topic)
        cluster.stop(leader)
        cluster.wait_failed_over(leader)
        cluster.start(follower)
        cluster.wait(lambda: cluster.tree.partitions(topic)[0].leader == -1, f"{topic} to be offline")
        observe("offline")
        cluster.admin.elect_unclean(topic)
        observe("elected")
        cluster.start(leader)
    return topic


def stuck_deletion(cluster: Cluster, observe: Observer = ignore_stage) -> str:
    """Delete a topic while one of its brokers is down, and return the topic.

    Stage: stuck.
    """
    topic, broker = generate_unique_name("stuck"), cluster.get_non_controllers()[0]
    cluster.admin.create_topic(topic, build_round_robin_assignment(3, 3))
    cluster.stop(broker)
    cluster.wait_failed_over(broker)
    cluster.admin.request_deletion(topic)
    cluster.wait(lambda: cluster.tree.exists(f"/admin/delete_topics/{topic}"), "the deletion marker")
    observe("stuck")
    cluster.start(broker)
    cluster.admin.wait_deleted(topic)
    cluster.wait_healthy()
    return topic


def restored_zookeeper(cluster: Cluster, observe: Observer = ignore_stage) -> str:
    """Restore ZooKeeper from a copy with lower controller and leader epochs, and return a topic it rewinds.

    Stages: before, restored (brokers down), restarted. The brokers' logs keep epochs that ZooKeeper has
    forgotten, so run this last.
    """
    with create_temporary_topic(cluster, "rewound", build_round_robin_assignment(3, 3)) as topic:
        copy = cluster.server.copy_data()
        for shift in (1, 2, 0):
            cluster.reelect_controller()
            cluster.admin.reassign(topic, build_round_robin_assignment(3, 3, shift))
            cluster.admin.elect_preferred(topic)
        cluster.wait_healthy()
        observe("before")

        for broker in BROKERS:
            cluster.kill(broker)
        cluster.restore_zookeeper(copy)
        # The copy holds the sessions of its time, and their ephemeral nodes, until they expire.
        cluster.wait_unregistered(*BROKERS)
        observe("restored")

        cluster.start(*BROKERS)
        cluster.wait_healthy()
        observe("restarted")
    return topic
