#!/usr/bin/env python3
"""Two workers with a million keys: what paging costs, and how soon work resumes after a kill."""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from referee import Worker

from ingather.broker import Broker, free_port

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

    ports = [free_port(), free_port()]

    def page_ms(after, pages=30):
        """The median over pages of 50 keys, which one worker joins from both."""
        times = []
        for _ in range(pages):
            started = time.perf_counter()
            url = f"http://127.0.0.1:{ports[0]}/ingather/api/flows/lines/table?name=lines"
            with urllib.request.urlopen(f"{url}&after={after}") as response:
                after = json.load(response)["reached"]
            times.append(time.perf_counter() - started)
        return round(1000 * statistics.median(times), 1)

    def result_ms(lines):
        times = []
        for line in lines:
            started = time.perf_counter()
            finish([line])
            times.append(time.perf_counter() - started)
        return round(1000 * statistics.median(times), 1)

    web = f"--web-bind 127.0.0.1 --web-port $((WORKER ? {ports[1]} : {ports[0]}))"
    command = f"exec {sys.executable} -m faust -A projection_job worker {web} -l info"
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
        paging = {"page_ms_at_start_middle_end": [page_ms(after) for after in ("", "5", "99")]}
        paging["result_ms_alone"] = result_ms(range(PROBES, PROBES + 50))
        with ThreadPoolExecutor(1) as thread:
            thread.submit(page_ms, "", 500)
            paging["result_ms_while_paging"] = result_ms(range(PROBES + 50, PROBES + 100))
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
        **paging,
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
