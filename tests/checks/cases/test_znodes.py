from tests.checks.harness import cannot_tell, fails, passes
from tests.support.builder.cluster import get_config_path

QUEUE = "/isr_change_notification"
OLDEST_NOTIFICATION_PATH = f"{QUEUE}/isr_change_0000000007"
NOTIFICATION = {"version": 1, "partitions": [{"topic": "orders", "partition": 0}]}
OLD_ACL = r'{"version":1,"acls":[{"principal":"User:CN=a\, b","permissionType":"Allow","operation":"Read","host":"*"}]}'  # noqa: E501


def write_config_changes(kafka, count):
    kafka.write_all((f"/config/changes/config_change_{number:010}", None) for number in range(count))


@cannot_tell(
    "payload-invalid", "payload-unusual", "ephemeral-expected", "notification-backlog", "change-log-backlog"
)
def test_unreadable_znodes(kafka):
    kafka.write(OLDEST_NOTIFICATION_PATH, NOTIFICATION)
    write_config_changes(kafka, 1)
    for path in ("/brokers/ids/3", QUEUE, "/config/changes"):
        kafka.deny(path)
    kafka.expect()


@fails("payload-invalid")
def test_config_has_numeric_value(kafka):
    kafka.configure({"retention.ms": 1000})
    kafka.expect(f"payload-invalid {get_config_path()}", says="maps names to strings")


@fails("payload-invalid")
def test_subject_omits_username(kafka):
    kafka.write("/config/users/ann", "{")
    kafka.expect("payload-invalid an entry under /config/users")


@fails("payload-invalid")
def test_registration_has_non_numeric_name(kafka):
    kafka.start("three")
    kafka.expect("payload-invalid /brokers/ids/three", says="named by a broker id")


@fails("payload-invalid")
def test_bare_controller_id_is_invalid_on_new_releases(kafka):
    kafka.write("/controller", "1")
    kafka.expect("payload-invalid /controller")


@passes("payload-invalid", "payload-unusual", version=2)
def test_old_forms_empty_configs_and_unknown_keys_are_legal(kafka):
    kafka.write("/controller", "1")
    kafka.write("/kafka-acl/Topic/orders", OLD_ACL)
    kafka.write("/kafka-acl/Topic/clicks", "")
    kafka.write(get_config_path(), None)
    kafka.state(version=..., confluent_is_unclean_leader=False)
    kafka.join("ann")
    kafka.set_partition_owners("ann-0")
    kafka.expect()


@fails("payload-unusual")
def test_member_registration_has_nonstandard_format(kafka):
    kafka.write("/consumers/billing/ids/ann", "orders", "consumer")
    kafka.expect("payload-unusual /consumers/billing/ids/ann")


@fails("ephemeral-expected")
def test_registration_and_controller_were_restored_as_persistent(kafka):
    paths = ("/brokers/ids/3", "/controller")
    copies = [(path, kafka.nodes[path]) for path in paths]
    kafka.delete(*paths)
    kafka.write_all([*copies, ("/controller_epoch", "2")])
    kafka.expect(*(f"ephemeral-expected {path}" for path in paths))


@passes("ephemeral-expected", "notification-backlog")
def test_kraft_controller_is_persistent_and_consumes_no_notification(kafka):
    kafka.migrate()
    kafka.write(OLDEST_NOTIFICATION_PATH, NOTIFICATION)
    kafka.expect()


@fails("notification-backlog")
def test_queue_is_reported_by_its_oldest_notification(kafka):
    kafka.write(OLDEST_NOTIFICATION_PATH, NOTIFICATION)
    kafka.write(f"{QUEUE}/isr_change_0000000008", NOTIFICATION)
    kafka.expect(f"notification-backlog {OLDEST_NOTIFICATION_PATH}")


@fails("change-log-backlog")
def test_backlog_of_1000_config_changes(kafka):
    write_config_changes(kafka, 1000)
    kafka.expect("change-log-backlog /config/changes")


@passes("change-log-backlog")
def test_few_old_config_changes_are_not_backlog(kafka):
    write_config_changes(kafka, 3)
    kafka.expect(after=365 * 86_400)
