#!/usr/bin/env python3
"""How soon work resumes on a warm standby: two workers, a million keys, and one SIGKILL."""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from referee import Worker

from ingather.broker import Broker

PARTITIONS, PROBES = 8, 200


def measure(address, folder, keys):
    config = {"bootstrap.servers": address, "log_level": 2}
    admin = AdminClient(config)
    for created in admin.create_topics(
        [NewTopic(name, PARTITIONS, 1) for name in ("in", "out")]
    ).values():
        created.result()
    producer = Producer(
        config | {"partitioner": "murmur2_random", "queue.buffering.max.messages": 0}
    )
    reader = Consumer(config | {"group.id": "failover", "fetch.wait.max.ms": 10})
    reader.assign([TopicPartition("out", partition, 0) for partition in range(PARTITIONS)])

    def send(lines, numbers):
        for line in map(str, lines):
            for number in numbers:
                event = {"line": line, "number": number, "status": "placed", "quantity": 1}
                producer.produce("in", json.dumps(event), line)
        producer.flush()

    def finish(lines):
        """These lines give a result only if their first event is still known."""
        send(lines, range(2, 6))
        results = reader.consume(len(lines), 120)
        if [json.loads(result.value())["id"] for result in results] != ["ppppp5"] * len(lines):
            sys.exit("Results are missing or wrong.")

    command = f"exec {sys.executable} -m faust -A projection_job worker --without-web -l info"
    env = os.environ | {
        "BOOTSTRAP": address,
        "APP_ID": "failover",
        "IN_TOPIC": "in",
        "OUT_TOPIC": "out",
    }
    options = argparse.Namespace(cpu=None, command=command)
    survivor, victim = workers = [Worker(options, env, folder, number) for number in range(2)]
    try:
        send(range(keys), [1])
        finish(range(keys - PROBES, keys))
        time.sleep(5)
        if any("warm standby" not in worker.log.read_text() for worker in workers):
            sys.exit("The workers did not both stand by.")
        victim.kill()
        killed = time.time()
        finish(range(PROBES))
        resumed = time.time()
    finally:
        reader.close()
        for worker in workers:
            worker.kill()
    stamp = re.findall(r"^\[(.{23})\].*Setting newly assigned", survivor.log.read_text(), re.M)[-1]
    reassigned = datetime.strptime(stamp, "%Y-%m-%d %H:%M:%S,%f").timestamp()
    return {
        "keys": keys,
        "kill_to_reassignment_s": round(reassigned - killed, 2),
        "reassignment_to_results_s": round(resumed - reassigned, 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=1_000_000)
    keys = parser.parse_args().keys
    os.chdir(Path(__file__).parent)
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        print(json.dumps(measure(broker.address, Path(folder), keys)))


if __name__ == "__main__":
    main()
