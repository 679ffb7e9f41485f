import asyncio
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from ingather import BlockingClient, Client, CommandExpired, CommandFailed, OutcomeUnknown, Topic
from ingather.broker import free_port
from tests.kafka.effects import Event, Short, Stock, order_command
from tests.kafka.rig import ROOT, eventually

SECOND = timedelta(seconds=1)


@pytest.fixture
def order(rig):
    return order_command(rig.app)


def start(rig, name="worker"):
    return rig.worker("shop", name, module="tests.kafka.effects")


def http(port, path, body=None):
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}{path}",
        body and json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.status, None
    except OSError:
        return None, None


async def test_a_thousand_orders_for_a_hundred_items_through_kills(rig, order):
    worker = start(rig).running(4)
    async with Client(rig.address) as client:

        async def insist(n, delay_s=0):
            await asyncio.sleep(delay_s)
            for _ in range(120):
                try:
                    return await client.call(
                        order, Event(key="sku", n=n), id=str(n), timeout=SECOND
                    )
                except OutcomeUnknown:
                    timeouts.append(n)
            raise TimeoutError

        timeouts, calls = [], []
        for wave in (range(40), range(40, 80), range(80, 1000)):
            calls += [asyncio.create_task(insist(n, n % 40 / 500)) for n in wave]
            await asyncio.sleep(0.04)
            await asyncio.to_thread(lambda: worker.kill().start().running(4))
        first = await asyncio.gather(*calls)
        again = await asyncio.gather(*map(insist, range(1000)))
    assert timeouts
    assert sorted(reply.left for reply in first if isinstance(reply, Stock)) == list(range(100))
    assert all(
        reply == Short(at=n) for n, reply in enumerate(first) if not isinstance(reply, Stock)
    )
    assert again == first


async def test_restarted_clients_are_answered_at_once_and_leave_nothing_behind(rig, order):
    def inventory():
        groups = rig.admin.list_consumer_groups().result().valid
        return set(rig.admin.list_topics().topics), {group.group_id for group in groups}

    start(rig).running(4)
    eventually(lambda: rig.name("flow") in inventory()[1], "the flow's own group")
    before = inventory()
    for n in range(20):
        async with Client(rig.address) as client:
            assert await client.call(order, Event(key="sku")) == Stock(left=99 - n)
    if not os.environ.get("KAFKA_BOOTSTRAP"):  # other tests may share that broker
        assert inventory() == before


async def test_with_no_worker_the_outcome_is_unknown_and_can_be_fetched_later(rig, order):
    async with Client(rig.address) as client:
        with pytest.raises(OutcomeUnknown, match="has a worker ever run"):
            await client.call(order, Event(key="sku"), timeout=SECOND)
        assert not rig.size("order-commands")
        worker = start(rig).running(4).stop()
        with pytest.raises(OutcomeUnknown) as unknown:
            await client.call(order, Event(key="sku"), timeout=SECOND)
        assert not client._waiters
        kept = await client.submit(order, Event(key="a/é"))
        await client.submit(order, Event(key="sku"), id="brief", expires=SECOND / 10)
    worker.start()
    async with Client(rig.address) as client:
        assert await client.outcome(order, unknown.value.id) == Stock(left=99)
        assert await client.outcome(order, kept) == Stock(left=99)
        with pytest.raises(CommandExpired):
            await client.outcome(order, "brief", key="sku")
        with pytest.raises(ValueError, match="key="):
            await client.outcome(order, "brief")


async def test_a_doubled_reply_gives_one_answer(rig, order):
    rig.create("order-commands", "order-replies", partitions=1)
    async with Client(rig.address) as client:
        call = asyncio.create_task(client.call(order, Event(key="sku"), id="x"))
        [request] = await asyncio.to_thread(rig.expect_records, "order-commands", 1)
        address = dict(request.headers())["ingather-reply-to"].decode()
        replies = [
            {"key": address, "id": "x", "status": "accepted", "body": {"left": n}} for n in (1, 2)
        ]
        rig.send("order-replies", replies)
        assert await call == Stock(left=1)
        assert not client._waiters


def test_the_blocking_client_from_many_threads_and_a_call_from_inside_a_worker(rig, order):
    worker = start(rig).running(4)
    rig.create("in")
    with BlockingClient(rig.address) as client, ThreadPoolExecutor(8) as threads:
        replies = threads.map(lambda _: client.call(order, Event(key="sku")), range(40))
        assert sorted(reply.left for reply in replies) == list(range(60, 100))
        with pytest.raises(CommandFailed, match="AssertionError"):
            client.call(order, Event(key="sku", does="raise"))
        client.send(Topic(rig.name("in"), Event, key=lambda event: event.key), Event(key="k"))
    assert rig.expect("in", 1)[0]["key"] == "k"
    assert http(worker.port, "/order/") == (200, {"left": 99})
    worker.stop()


def test_the_shop_through_its_front_end(own_rig):
    worker, port = own_rig.worker("", module="examples.shop").running(8), free_port()
    command = [sys.executable, "-m", "uvicorn", "examples.shop_web:api", "--port", str(port)]
    with subprocess.Popen(command, cwd=ROOT, env=worker.env) as web:
        try:
            eventually(lambda: http(port, "/orders/none")[0] == 404, "the front end")
            http(port, "/restocks", {"sku": "nut", "quantity": 5})
            eventually(lambda: worker.get("stock", "nut")[1], "the delivery")

            def order(id, **lines):
                body = {
                    "id": id,
                    "lines": [{"sku": sku, "quantity": n} for sku, n in lines.items()],
                }
                assert http(port, "/orders", body) == (202, {"status": "pending", "short": []})
                eventually(
                    lambda: http(port, f"/orders/{id}")[1]["status"] != "pending", "a decision"
                )
                return http(port, f"/orders/{id}")[1]["status"]

            assert order("1", nut=4, bolt=1) == "rejected"
            eventually(lambda: worker.get("stock", "nut")[1] == {"left": 5}, "the release")
            assert order("2", nut=4) == order("2", nut=4) == "invoiced"
            assert worker.get("stock", "nut")[1] == {"left": 1}
        finally:
            web.terminate()


def test_a_flows_own_calls_do_not_wait_behind_its_backlog(rig):
    rig.create("in")
    rig.send("in", [{"key": f"k{n}", "n": n} for n in range(4000)])
    rig.worker("slow_caller", module="tests.kafka.effects")
    rig.expect("out", 4000)
    assert rig.records("flow-dead-letters") == []
