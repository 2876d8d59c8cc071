"""Six real audits of a changing cluster, and one each of two others, checked in one Spark job."""

from kafka_audit.config.settings import Settings
from kafka_audit.pipeline.audit import run_remaining_stages
from kafka_audit.pipeline.pipeline import Pipeline
from tests.support.builder import Cluster, Sessions

MARKUP = "<img src=x onerror=alert(1)>"
FORMULA = "=HYPERLINK(1)"
ROUND_ROBIN_ASSIGNMENT = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]


def stop_controller(kafka):
    kafka.stop(1)
    kafka.elect(2)
    for partition, replicas in enumerate(ROUND_ROBIN_ASSIGNMENT):
        isr = [broker for broker in replicas if broker != 1]
        kafka.set_leader(isr[0], isr, partition=partition)
    kafka.set_leader(-1, [1], "solo")


def restart_stopped_broker(kafka):
    kafka.start(1, rack="a")
    kafka.set_leader(1, [1], "solo")
    for partition, replicas in enumerate(ROUND_ROBIN_ASSIGNMENT):
        kafka.state(partition=partition, isr=replicas)


def run_admin_operations(kafka):
    kafka.set_leader(1, [1, 2, 3])
    kafka.configure({"retention.ms": "1000", "cleanup.policy": MARKUP + "\x1b[2J"})
    kafka.create_topic("fresh", [1, 2], [2, 3])
    kafka.delete_topic("stale")
    kafka.delete_topic("phoenix")
    kafka.create_topic("phoenix", [3, 2])
    kafka.assign([3, 2], "grows", 1)
    kafka.write("/brokers/topics/grows/partitions/1/state", kafka.build_initial_state([3, 2]))
    kafka.assign([2, 3, 1], "moves", adding=[1], removing=[3])
    kafka.set_leader(2, [2, 3], "moves")
    kafka.mark_for_deletion("fresh")


def apply_and_revert_changes(kafka):
    kafka.assign([2, 1], "moves")
    kafka.set_leader(2, [2, 1], "moves")
    kafka.set_leader(1, [1, 2, 3], times=2)
    for config in ({"retention.ms": "1"}, {}):
        kafka.configure(config, "topics/solo")
    for replicas in ([2, 3], [3, 2]):
        kafka.assign(replicas, "phoenix")
    kafka.start(3, rack=MARKUP)
    kafka.elect(2, epoch=kafka.epoch + 2)


def change_nothing(kafka):
    pass


def write_audit_history(store, zookeeper, spark_url):
    with Sessions(zookeeper) as sessions:
        kafka, quiet = _create_prod_cluster(sessions), Cluster(sessions)
        addresses = {"prod": kafka.address, "quiet": quiet.address, "dark": f"{zookeeper}/no-kafka-here"}
        clusters = {
            name: {"zookeeper": address, "min_insync_replicas": 1} for name, address in addresses.items()
        }
        settings = Settings(store=str(store), spark_url=spark_url, grace=0, clusters=clusters)
        runs = [Pipeline(settings).take_snapshot(name) for name in addresses]
        for apply_step in (
            stop_controller,
            restart_stopped_broker,
            run_admin_operations,
            apply_and_revert_changes,
            change_nothing,
        ):
            apply_step(kafka)
            runs.append(Pipeline(settings).take_snapshot("prod"))
    audits = run_remaining_stages(Pipeline(settings), runs, lambda status: None)
    problems = [(audit.run.problem, audit.errors) for audit in audits if audit.run.cluster != "dark"]
    assert problems == [(None, [])] * 7


def _create_prod_cluster(sessions):
    small = {name: [[2, 3]] for name in ("stale", "phoenix", "grows", "moves")}
    kafka = Cluster(sessions, topics={"orders": ROUND_ROBIN_ASSIGNMENT, "solo": [[1]], **small})
    for broker, rack in enumerate(["a", "b", MARKUP], 1):
        kafka.start(broker, rack=rack)
    kafka.configure({"retention.ms": "9000", "segment.ms": "5"})
    for group in (MARKUP, FORMULA, "007"):
        kafka.commit(MARKUP, group=group)
        kafka.commit(5, "no-such-topic", group=group)
    return kafka
