from tests.checks.harness import cannot_tell, fails, passes
from tests.support.builder.cluster import PRODUCER_ID_BLOCK_PATH


@cannot_tell("cluster-down", "controller-not-live")
def test_all_brokers_migrated_to_kraft(kafka):
    kafka.migrate()
    kafka.stop(1, 2, 3)
    kafka.expect()


@cannot_tell("controller-missing", "controller-not-live")
def test_unreadable_controller_znode(kafka):
    kafka.deny("/controller")
    kafka.expect()


@cannot_tell("controller-not-live", "controller-session-mismatch")
def test_unparsable_controller_znode(kafka):
    kafka.write("/controller", "")
    kafka.expect("payload-invalid /controller")


@cannot_tell("controller-epoch-missing", "controller-epoch-unpaired", "controller-epoch-version-skew")
def test_unreadable_controller_epoch(kafka):
    kafka.deny("/controller_epoch")
    kafka.expect()


@cannot_tell("cluster-id-missing", "producer-block-invalid")
def test_unreadable_cluster_id_and_producer_id_block(kafka):
    kafka.deny("/cluster/id")
    kafka.deny(PRODUCER_ID_BLOCK_PATH)
    kafka.expect()


@fails("cluster-down")
def test_no_broker_is_registered(kafka):
    kafka.stop(1, 2, 3)
    kafka.expect("cluster-down cluster")


@passes("cluster-down", "controller-missing", "controller-not-live", brokers=(0,))
def test_single_broker_with_id_zero(kafka):
    kafka.expect()


@fails("controller-missing")
def test_controller_znode_is_missing(kafka):
    kafka.delete("/controller")
    kafka.expect("controller-missing cluster")


@fails("controller-not-live")
def test_controller_is_not_registered(kafka):
    kafka.elect(7)
    kafka.expect("controller-not-live cluster", says="controller 7")


@fails("controller-not-live")
def test_kraft_controller_fails_when_migration_is_disallowed(kafka):
    kafka.migrate()
    kafka.expect(
        *("controller-not-live cluster", "ephemeral-expected /controller", "migration-leftover cluster"),
        allow_migration=False,
    )


@fails("controller-session-mismatch")
def test_controller_registered_again_in_new_session(kafka):
    kafka.start(1, session="broker 1 again")
    kafka.expect("controller-session-mismatch cluster")


@passes("controller-session-mismatch", "controller-epoch-unpaired", "controller-epoch-version-skew")
def test_another_broker_wins_election(kafka):
    kafka.start(3, session="broker 1 again")
    kafka.elect(2)
    kafka.expect()


@fails("controller-epoch-missing")
def test_epoch_was_deleted(kafka):
    kafka.delete("/controller_epoch")
    kafka.expect("controller-epoch-missing cluster", grace=None)


@passes("controller-epoch-missing", brokers=(), topics={})
def test_new_cluster_has_had_no_election(kafka):
    kafka.delete("/controller_epoch")
    kafka.start(1)
    kafka.expect("controller-missing cluster (pending)", grace=None)


@fails("controller-epoch-unpaired")
def test_epoch_was_incremented_manually(kafka):
    kafka.write("/controller_epoch", "2")
    kafka.expect("controller-epoch-unpaired cluster")


@cannot_tell("controller-epoch-unpaired", version=4)
def test_election_took_two_writes_before_2_1(kafka):
    kafka.write("/controller_epoch", "2")
    kafka.expect()


@fails("controller-epoch-version-skew")
def test_epoch_jumped_in_one_write(kafka):
    kafka.epoch = 50
    kafka.elect(1)
    kafka.expect("controller-epoch-version-skew cluster")


@passes("controller-epoch-version-skew")
def test_cluster_created_before_2_1_starts_at_epoch_one(kafka):
    kafka.delete("/controller_epoch")
    kafka.write("/controller_epoch", "1")
    kafka.elect(1)
    kafka.expect()


@fails("cluster-id-missing")
def test_cluster_id_was_deleted(kafka):
    kafka.delete("/cluster/id")
    kafka.expect("cluster-id-missing cluster")


@passes("cluster-id-missing", version=2)
def test_kafka_0_9_has_no_cluster_id(kafka):
    kafka.expect()


@fails("producer-block-invalid")
def test_producer_id_block_is_negative_or_inverted(kafka):
    kafka.allocate_producer_ids(-1000, 999)
    kafka.expect("producer-block-invalid cluster")
    kafka.allocate_producer_ids(2000, 1999)
    kafka.expect("producer-block-invalid cluster")


@passes("producer-block-invalid")
def test_producer_id_block_may_be_null_or_reach_int64_max(kafka):
    kafka.expect()
    kafka.allocate_producer_ids(2**63 - 1000, 2**63 - 1)
    kafka.expect()
