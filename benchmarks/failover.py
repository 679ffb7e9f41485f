#!/usr/bin/env python3
"""Two workers with a million keys: what paging costs, and how soon work resumes after a kill."""

import json
import os
import re
import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial

from sitting import Sitting, options
from worker import Failed, Worker, faust_worker

from ingather.broker import free_port

PARTITIONS, PROBES = 8, 200


def measure(kafka, folder, keys):
    kafka.create(["in", "out"], PARTITIONS)
    producer = kafka.producer(linger_ms=5)
    reader = kafka.reader("out", PARTITIONS, {"fetch.wait.max.ms": 10})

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
            raise Failed("Results are missing or wrong.")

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
    command = faust_worker("projection_job", f"{web} -l info")
    env = {"BOOTSTRAP": kafka.address, "APP_ID": "failover", "IN_TOPIC": "in", "OUT_TOPIC": "out"}
    survivor, victim = workers = [Worker(command, env, folder, number) for number in range(2)]
    try:
        send(range(keys), [1])
        finish(range(keys - PROBES, keys))
        time.sleep(5)
        for worker in workers:
            worker.wait_for("warm standby")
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
    with Sitting("failover", options(__doc__, ["failover"]).parse_args()) as sitting:
        os.sched_setaffinity(0, sitting.cores)  # two workers and the broker share them all
        for name in sitting.chosen(["failover"]):
            keys = max(sitting.sized(1_000_000), 5 * PROBES)
            sitting.measure(name, partial(measure, sitting.kafka, sitting.folder, keys))


if __name__ == "__main__":
    main()
