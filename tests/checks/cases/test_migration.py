from tests.checks.harness import MINUTE, cannot_tell, fails, passes

MIGRATION_CHECKS = ("migration-epoch-mismatch", "migration-offset-regressed", "migration-mirror-stalled")


@cannot_tell(*MIGRATION_CHECKS)
def test_migration_znode_becomes_unreadable(kafka):
    kafka.migrate()
    kafka.expect()
    kafka.deny("/migration")
    kafka.expect()


@cannot_tell("migration-leftover")
def test_unreadable_migration_znode(kafka):
    kafka.write_migration_state(100)
    kafka.deny("/migration")
    kafka.expect()


@passes("migration-leftover", *MIGRATION_CHECKS)
def test_normal_migration_phases_have_no_findings(kafka):
    kafka.write_migration_state(-1, kraft_epoch=-1)
    kafka.expect()
    kafka.migrate(offset=-1)
    kafka.expect(after=10)
    kafka.write_migration_state(100)
    kafka.expect(after=10)
    kafka.write_migration_state(120)
    kafka.expect(after=10)


@fails("migration-leftover")
def test_rollback_left_completed_or_empty_migration_znode(kafka):
    kafka.write_migration_state(100)
    kafka.expect("migration-leftover cluster", says="offset 100")
    kafka.write("/migration", None)
    kafka.expect("migration-leftover cluster", says="is empty")


@fails("migration-epoch-mismatch")
def test_new_kraft_controller_has_not_claimed_migration(kafka):
    kafka.migrate(kraft_epoch=4)
    kafka.write_migration_state(100, kraft_epoch=3)
    kafka.expect("migration-epoch-mismatch cluster", says="names node 3000 in epoch 3")
    kafka.delete("/migration")
    kafka.expect("migration-epoch-mismatch cluster", says="is missing")


@fails("migration-offset-regressed")
def test_mirror_offset_regressed(kafka):
    kafka.migrate(offset=100)
    kafka.expect()
    kafka.write_migration_state(90)
    kafka.expect("migration-offset-regressed cluster", says="from 100 to 90")


@passes("migration-offset-regressed")
def test_second_migration_resets_offset(kafka):
    kafka.migrate(offset=100)
    kafka.expect()
    kafka.delete("/migration")
    kafka.migrate(offset=5)
    kafka.expect()


@fails("migration-mirror-stalled")
def test_mirror_offset_unchanged_between_audits(kafka):
    kafka.migrate()
    kafka.expect()
    kafka.expect("migration-mirror-stalled cluster", after=10)


@fails("migration-mirror-stalled")
def test_finalised_migration_is_detected_in_one_audit(kafka):
    kafka.migrate()
    kafka.stop(1, 2, 3)
    kafka.expect("migration-mirror-stalled cluster", after=2 * MINUTE, grace=None)
