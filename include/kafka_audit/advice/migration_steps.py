"""The steps of a rollback to ZooKeeper, in the order of Kafka's migration guide."""

from collections.abc import Collection

from kafka_audit.model.formatting import format_brokers


def describe_rollback(brokers_on_kraft: Collection[int], kraft_holds_controller: bool) -> str:
    steps = []
    if brokers_on_kraft:
        steps.append(
            f"First restart {format_brokers(brokers_on_kraft)} in ZooKeeper mode, one at a time: remove "
            "process.roles, replace node.id with broker.id, restore zookeeper.connect, and set "
            "zookeeper.metadata.migration.enable=true."
        )
    # A controller that restarts with its old log would claim /controller again and write stale metadata.
    steps.append("Deprovision the KRaft quorum: stop every controller for good, and remove its metadata log.")
    if kraft_holds_controller:
        steps.append(
            "Then at once delete /controller, since there is no controller until then, and /migration."
        )
    else:
        steps.append("Then delete /migration.")
    steps.append(
        "Last, remove zookeeper.metadata.migration.enable, controller.listener.names and "
        "controller.quorum.voters or controller.quorum.bootstrap.servers from each broker that has them, "
        "and restart those brokers one at a time."
    )
    return " ".join(steps)
