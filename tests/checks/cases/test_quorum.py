from kafka_audit.sources.kafka.connection import Address
from kafka_audit.sources.kafka.quorum import Quorum
from tests.checks.harness import cannot_tell, explained, fails, passes
from tests.support.builder.brokers import Brokers

LEADER_MISSING_LABEL = "quorum-leader-missing quorum"


@fails("quorum-leader-missing")
def test_no_quorum_leader_responds(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.quorum = Quorum()
    kafka.expect(LEADER_MISSING_LABEL, says="reach no quorum leader", tree=brokers)


@fails("quorum-leader-missing")
def test_quorum_leader_is_not_voter(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.update_quorum(leader=7)
    kafka.expect(LEADER_MISSING_LABEL, says="7 is not among the voters [1, 2, 3]", tree=brokers)


@passes("quorum-leader-missing", "quorum-voter-lagging")
def test_dedicated_controllers_with_one_second_lag(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.update_quorum(leader=3000, voters={3000: 0, 3001: 1000, 3002: 400})
    kafka.expect(tree=brokers)


@explained("quorum-leader-missing")
def test_brokers_on_zookeeper_have_no_quorum(kafka):
    kafka.delete("/controller")
    kafka.expect("controller-missing cluster", tree=Brokers(kafka))


@fails("quorum-voter-lagging")
def test_one_voter_is_behind_and_one_has_never_fetched(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.update_quorum(voters={1: 0, 2: 6000, 3: None, 4: 0, 5: 0})
    kafka.expect("quorum-voter-lagging quorum", says="voter [2, 3] of", tree=brokers)


@cannot_tell("quorum-voter-lagging", "metadata-log-rewound")
def test_metadata_log_is_unchecked_without_leader(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.expect(tree=brokers)
    brokers.quorum = Quorum()
    kafka.expect(LEADER_MISSING_LABEL, tree=brokers)


@fails("metadata-log-rewound")
def test_metadata_log_offset_and_epoch_regressions(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.expect(tree=brokers)
    brokers.update_quorum(epoch=6, offset=40)
    kafka.expect("metadata-log-rewound quorum", says="from offset 100 in epoch 5 to offset 40", tree=brokers)
    brokers.update_quorum(offset=101)
    kafka.expect(tree=brokers)
    brokers.update_quorum(epoch=2, offset=500)
    kafka.expect("metadata-log-rewound quorum", tree=brokers)


@passes("metadata-log-rewound")
def test_second_migration_has_new_log(kafka):
    brokers = Brokers(kafka, kraft=True)
    kafka.expect(tree=brokers)
    kafka.expect()
    brokers.update_quorum(epoch=1, offset=10)
    kafka.expect(tree=brokers)


OTHER_BROKER = Address("kafka-7.test", 9092)


@fails("quorum-split")
def test_disjoint_voters_or_two_leaders_in_one_epoch_fire_immediately(kafka):
    brokers = Brokers(kafka, kraft=True)
    for other in (Quorum(7, 1, 10, {7: 0}), Quorum(2, 5, 10, {2: 0})):
        brokers.update_quorum(others={OTHER_BROKER: other})
        message = f"the broker at {OTHER_BROKER} reports node {other.leader} leading"
        kafka.expect("quorum-split quorum", says=message, tree=brokers, grace=None)


@fails("quorum-split")
def test_leaders_of_different_epochs_fire_only_if_both_last(kafka):
    brokers = Brokers(kafka, kraft=True)
    for epoch, suffix in ((6, " (pending)"), (7, " (pending)"), (7, "")):
        brokers.update_quorum(others={OTHER_BROKER: Quorum(2, epoch, 100, brokers.quorum.voters)})
        kafka.expect(f"quorum-split quorum{suffix}", tree=brokers, grace=None, after=60)


@fails("quorum-fragile")
def test_one_two_or_four_voters(kafka):
    brokers = Brokers(kafka, kraft=True)
    for voters in ([1], [1, 2], [1, 2, 3, 4]):
        brokers.update_quorum(voters=dict.fromkeys(voters, 0))
        kafka.expect("quorum-fragile quorum", says=f"the voters are {voters}", tree=brokers)


@fails("quorum-observer-lagging")
def test_live_broker_falls_behind(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.update_quorum(leader=11, voters={11: 0, 12: 0, 13: 0}, observers={1: 0, 2: 9000, 3: 0})
    kafka.expect("quorum-observer-lagging quorum", says="broker [2] does not keep up", tree=brokers)


@fails("controller-not-voter")
def test_new_controller_or_voter_with_new_disk_only_observes(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.update_quorum(observers={11: 100})
    kafka.expect("controller-not-voter quorum", says="node [11] only observes", tree=brokers)
    brokers.update_quorum(voters={1: 0, 2: 0, 3: 60_000}, observers={3: 100})
    kafka.expect(
        "controller-not-voter quorum", "quorum-voter-lagging quorum", says="node [3] only", tree=brokers
    )


@fails("upgrade-unfinished")
def test_every_broker_supports_higher_metadata_version(kafka):
    brokers = Brokers(kafka, kraft=True)
    for broker in brokers.live:
        brokers.facts[broker]["max_metadata_version"] = 26 + broker
    kafka.expect("upgrade-unfinished quorum", says="level 25, but every broker supports 27", tree=brokers)


@passes(
    "quorum-split", "quorum-fragile", "quorum-observer-lagging", "controller-not-voter", "upgrade-unfinished"
)
def test_five_voters_departed_observer_and_rolling_upgrade_are_legal(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.update_quorum(
        leader=11, voters=dict.fromkeys(range(11, 16), 0), observers={1: 0, 2: None, 9: 60_000}
    )
    brokers.facts[1]["max_metadata_version"] = 30
    kafka.expect(tree=brokers)


@cannot_tell("quorum-split", "quorum-fragile", "quorum-observer-lagging")
def test_quorum_without_leader_reports_no_members(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.quorum = Quorum()
    kafka.expect(LEADER_MISSING_LABEL, tree=brokers)


@cannot_tell("controller-not-voter", "upgrade-unfinished")
def test_brokers_report_neither_fenced_brokers_nor_features(kafka):
    brokers = Brokers(kafka, kraft=True)
    brokers.update_quorum(observers={11: 100})
    for broker in brokers.live:
        brokers.facts[broker] = dict.fromkeys(["is_fenced", "metadata_version"])
    kafka.expect(tree=brokers)
