"""What a broker takes from a producer, and a worker must not choke on."""

import base64

from confluent_kafka import Producer

from tests.kafka.rig import each, events


def test_a_batch_that_inflates_past_the_limit_is_one_dead_letter_in_a_flow_and_a_sink(rig):
    rig.create("in", "copy", "end", partitions=1)
    for topic in ("in", "copy"):
        rig.send(
            topic, [b" " * (65 << 20)], **{"compression.type": "zstd", "message.max.bytes": 10**8}
        )
    rig.send("in", events(10, keys=1))
    rig.worker("count", with_sink=1)
    assert rig.totals(1) == each(1, 10)
    for letters in ("flow-dead-letters", "sink-dead-letters"):
        [letter] = rig.expect(letters, 1)
        assert "offsets 0 to 0 were not read" in letter["error"]
        assert "64 MiB" in letter["error"]


def test_odd_header_names_a_strangers_parcel_and_an_outgrown_row_stop_nothing(rig):
    rig.create("in", "end", partitions=1)
    small = {"cleanup.policy": "compact", "max.message.bytes": "100000"}
    rig.create("flow-changelog-1", partitions=1, config=small)
    rig.worker("count", plain_agent=1).running()
    producer = Producer(rig.config)
    producer.produce(rig.name("in"), b'{"key": "k0"}', headers=[(b"\xff\xfe", b"odd")])
    assert producer.flush(60) == 0
    rig.send("flow-route-1", [b"hello"])
    rig.send("in", [{"key": "k0", "padding": "x" * 200_000}, {"key": "k0"}])
    assert rig.totals(1) == each(1, 2)
    letters = {letter["origin"]["topic"]: letter for letter in rig.expect("flow-dead-letters", 2)}
    assert base64.urlsafe_b64decode(letters[rig.name("flow-route-1")]["value"]) == b"hello"
    assert "the changelog's max.message.bytes" in letters[rig.name("in")]["error"]
