"""Kafka no longer holds something: the flow stops, says what, and says how to go on."""

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.kafka.rig import each, events, eventually

CHANGELOG = "flow-changelog-1"


def configure(rig, topic, settings):
    entries = [
        ConfigEntry(k, v, incremental_operation=AlterConfigOpType.SET) for k, v in settings.items()
    ]
    resource = ConfigResource("topic", rig.name(topic), incremental_configs=entries)
    rig.admin.incremental_alter_configs([resource])[resource].result()


def empty(rig, topic):
    def deleted():
        [future] = rig.admin.delete_records([TopicPartition(rig.name(topic), 0, -1)]).values()
        return future.exception() is None

    eventually(deleted, "records to be deleted")


@pytest.fixture
def stopped(rig):
    """A worker that has counted ten events for each of ten keys."""
    rig.create("in", "end", partitions=1)
    rig.send("in", events(100, keys=10))
    worker = rig.worker("count")
    rig.handled()
    return worker.stop()


def test_input_deleted_before_it_was_read(rig, stopped):
    rig.send("in", events(50, keys=10))
    empty(rig, "in")
    rig.send("in", events(10, keys=10))
    log = stopped.start().halted()
    assert "offsets 100 to 149 were deleted unread" in log
    assert "accept-loss" in log
    stopped.command("accept-loss")
    stopped.start()
    assert rig.totals(10) == each(10, 11)


@pytest.mark.parametrize("refilled", [10, 200])
def test_an_input_that_was_created_again(rig, stopped, refilled):
    rig.delete("in")
    rig.create("in", partitions=1)
    rig.send("in", events(refilled, keys=10))
    assert "re-created" in stopped.start().halted()
    stopped.command("accept-loss")
    stopped.start()
    assert rig.totals(10) == each(10, 10 + refilled // 10)


def test_a_changelog_emptied_by_retention_is_written_anew_from_the_disk(rig, stopped):
    configure(rig, CHANGELOG, {"cleanup.policy": "delete"})
    empty(rig, CHANGELOG)
    assert "Set cleanup.policy=compact" in stopped.start().halted()
    configure(rig, CHANGELOG, {"cleanup.policy": "compact"})
    assert "its oldest records were deleted" in stopped.start().halted()
    assert "written anew" in stopped.command("accept-loss")
    stopped.wipe().start()
    assert rig.totals(10) == each(10, 10)


def test_a_changelog_lost_together_with_the_disk(rig, stopped):
    rig.delete(CHANGELOG)
    assert "the flow has run before" in stopped.wipe().start().halted()
    assert "starts with no state" in stopped.command("accept-loss")
    rig.send("in", events(10, keys=10))
    stopped.start()
    assert rig.totals(10) == each(10, 1)


@pytest.mark.parametrize("topic", ["in", CHANGELOG])
def test_a_topic_deleted_under_a_running_worker(rig, stopped, topic):
    stopped.start().running()
    rig.delete(topic)
    if topic == CHANGELOG:
        rig.send("in", events(10, keys=10))
    assert rig.name(topic) in stopped.halted().partition("has stopped.")[2]


def test_a_compacted_changelog_restores_and_an_old_disk_keeps_no_deleted_state(own_rig):
    rig = own_rig
    rig.create("in", "end", partitions=1)
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "100"}
    rig.create(CHANGELOG, partitions=1, config={"cleanup.policy": "compact", **eager})
    rig.send("in", events(10, keys=10))
    old = rig.worker("count", "old")
    rig.handled()
    old.stop()
    new = rig.worker("count", "new").running()
    assert rig.totals(10) == each(10, 1)
    rounds = 0

    def compacted():
        nonlocal rounds
        rig.send("in", [{"key": "busy"}])
        rounds += 1
        rig.forget(CHANGELOG)
        keys = [record.key() for record in rig.records(CHANGELOG)]
        return (
            keys[:1] == [b"B"]
            and b"Rbusy" in keys
            and not any(key.endswith(b"o\0\2k0") for key in keys)
        )

    eventually(compacted, "the tombstones to be cleaned away")
    new.stop()
    assert "rebuilding" in old.start().running().log
    rig.send("end", [{"key": "end"}])
    assert rig.expect("out", 11)[-1]["value"] == rounds
