from tests.checks.harness import cannot_tell, fails, passes

TEN_PARTITIONS = {"orders": [[1, 2]] * 10}
SKEWED_TOPICS = {"orders": [[1]] * 16}


@fails("endpoint-duplicate")
def test_two_brokers_advertise_one_address(kafka):
    kafka.start(3, endpoints=["PLAINTEXT://KAFKA-2.test:9092"])
    kafka.expect("endpoint-duplicate broker 2", "endpoint-duplicate broker 3")


@fails("endpoint-duplicate", version=1)
def test_two_brokers_of_0_8_advertise_one_address(kafka):
    kafka.start(3, host="kafka-2.test")
    kafka.expect("endpoint-duplicate broker 2", "endpoint-duplicate broker 3")


@passes("endpoint-duplicate")
def test_brokers_share_host_or_advertise_no_host(kafka):
    for broker in (2, 3):
        kafka.start(
            broker, host=None, port=-1, endpoints=[f"PLAINTEXT://[::1]:909{broker}", "PLAINTEXT://:1"]
        )
    kafka.expect()


@cannot_tell("endpoint-duplicate", "broker-rack-missing")
def test_unparsable_registration(kafka):
    kafka.start(3, jmx_port=...)
    kafka.expect("payload-invalid /brokers/ids/3")


@fails("preferred-leader-imbalance", topics=TEN_PARTITIONS)
def test_broker_leads_too_few_of_its_partitions(kafka):
    kafka.set_leader(2, [1, 2], partition=0)
    kafka.set_leader(2, [1, 2], partition=1)
    kafka.expect("preferred-leader-imbalance broker 1", says="2 of the 10", leader_imbalance_percentage=None)


@passes("preferred-leader-imbalance", topics=TEN_PARTITIONS)
def test_imbalance_ignores_threshold_value_and_lagging_broker(kafka):
    kafka.set_leader(2, [1, 2], partition=0)
    kafka.set_leader(2, [2], partition=1)
    kafka.expect("under-replicated orders-1", leader_imbalance_percentage=10)


@cannot_tell("preferred-leader-imbalance", topics=TEN_PARTITIONS)
def test_small_imbalance_is_unchecked_without_threshold(kafka):
    kafka.set_leader(2, [1, 2])
    kafka.expect(leader_imbalance_percentage=None)


@fails("broker-skew", topics=SKEWED_TOPICS)
def test_one_broker_holds_all_replicas(kafka):
    kafka.expect("broker-skew broker 1", says="16 replicas")


@passes("broker-skew", topics=SKEWED_TOPICS)
def test_skew_with_reassignment_in_progress(kafka):
    kafka.assign([2, 1], adding=[2], removing=[1])
    kafka.expect()


@passes("broker-skew", topics={"orders": [[1]] * 9})
def test_small_partition_count_is_not_skew(kafka):
    kafka.expect()


@cannot_tell("broker-skew", topics=SKEWED_TOPICS)
def test_mean_load_is_unknown_during_migration(kafka):
    kafka.migrate()
    kafka.expect()


@fails("broker-rack-missing")
def test_only_some_brokers_have_rack(kafka):
    for broker, rack in {1: "east", 2: "west"}.items():
        kafka.edit(f"/brokers/ids/{broker}", rack=rack)
    kafka.expect("broker-rack-missing broker 3")


@passes("broker-rack-missing")
def test_racks_on_no_brokers_or_all_brokers(kafka):
    kafka.expect()
    for broker in kafka.live:
        kafka.edit(f"/brokers/ids/{broker}", rack="east")
    kafka.expect()
