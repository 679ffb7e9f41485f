"""The pages in real Chromium, their JSON, and who may see them."""

import base64
import os
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from tests.kafka.rig import each, events, eventually

TOKEN = "a-token-of-enough-length"
NASTY = '<img src=x onerror="document.title=1"> a/b é'
API = "/ingather/api/flows/flow"


@pytest.fixture
def page():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        yield page


def two(rig, flow, **env):
    workers = [rig.worker(flow, name, **env) for name in "ab"]
    for worker in workers:
        worker.running(2)
    eventually(
        lambda: all(
            w.http(f"{API}/table?name={'total' if flow == 'count' else 'replies'}")[0] == 200
            for w in workers
        ),
        "both to be ready",
    )
    return workers


def test_a_stuck_key_is_found_in_the_browser(rig, page):
    rig.create("in", "open")
    worker, _ = two(rig, "requests")
    rig.send("open", [{"key": NASTY, "n": 3}])
    rig.handled("open")
    rig.send("open", [{"key": f"k{n:03}", "n": 2} for n in range(120)])
    rig.send("in", [{"key": NASTY, "n": 2**62 + 1, "padding": "</code><b>bold"}, b"<script>"])
    rig.handled()
    rig.handled("open")
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request))
    page.on("pageerror", errors.append)
    base = f"http://127.0.0.1:{worker.port}/ingather"

    page.goto(base)
    expect(page.locator(".diagram")).to_contain_text("121 read")
    expect(page.get_by_role("cell", name="running")).to_have_count(4)
    page.locator(".diagram a").click()
    expect(page.locator("main tr")).to_have_count(51)
    page.get_by_text("Next page").click()
    expect(page.locator("main a", has_text="k049")).to_be_visible()
    page.get_by_label("Key prefix").fill("k11")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("main tr")).to_have_count(11)
    page.get_by_text("open groups by deadline").click()
    expect(page.locator("main td a").first).to_have_text(NASTY)
    page.locator("main td a").first.click()
    expect(page.locator("main")).to_contain_text(f'"n":{2**62 + 1}')
    expect(page.locator("main")).to_contain_text("</code><b>bold")
    expect(page.locator("main")).to_contain_text("give_up_after")
    page.get_by_role("link", name="dead letters").click()
    expect(page.locator("main code", has_text="<script>")).to_be_visible()
    expect(page.locator("main")).to_contain_text(f"{rig.name('in')} ")

    assert (page.title(), errors) == ("ingather", [])
    assert {
        (request.method, request.url.startswith(base))
        for request in requests
        if "favicon" not in request.url
    } == {("GET", True)}


def test_paging_from_any_worker_gives_every_key_once_and_metrics_add_up(rig):
    rig.create("in", "end")
    workers = two(rig, "count")
    rig.send("in", events(6000, keys=3000))
    rig.handled()
    keys, after = [], ""
    for turn in range(100):
        _, page = workers[turn % 2].http(f"{API}/table?name=total&limit=400{after}")
        keys += [item["key"] for item in page["items"]]
        if page["reached"] is None:
            break
        after = f"&after={page['reached']}"
    assert keys == sorted(each(3000, 0))
    samples = [
        s
        for w in workers
        for family in text_string_to_metric_families(w.http("/metrics")[1])
        for s in family.samples
    ]
    assert sum(s.value for s in samples if s.labels.get("topic") == rig.name("in")) == 6000
    assert workers[0].http(f"{API}/table?name=total&limit=0")[0] == 400
    assert workers[0].http(f"{API}/table?name=nothing")[0] == 404
    assert workers[0].http(f"{API}/status", method="POST")[0] == 405


@pytest.mark.parametrize("token", ["", TOKEN])
def test_state_is_only_for_loopback_or_the_token(rig, token):
    rig.create("in", "end")
    worker, _ = two(rig, "count", ingather_token=token)
    rig.send("in", events(8, keys=8))
    rig.handled()
    basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    for path in [
        "/ingather/",
        f"{API}/table?name=total",
        f"{API}/dead-letters",
        *(f"/table/total/k{n}/" for n in range(8)),
    ]:
        assert worker.http(path)[0] == 200
        for stranger in ({"Host": "example.org"}, {"X-Forwarded-For": "192.0.2.1"}):
            assert worker.http(path, stranger)[0] == (401 if token else 403)
            assert worker.http(path, stranger | {"Authorization": "Bearer wrong"})[0] in (401, 403)
            for proof in (f"Bearer {TOKEN}", f"Basic {basic}"):
                assert worker.http(path, stranger | {"Authorization": proof})[0] == (
                    200 if token else 403
                )
    assert worker.http("/health", {"Host": "example.org"}) == (200, {"status": "ok", "stalled": []})
    assert TOKEN not in worker.whole_log


def test_health_names_the_partitions_that_a_frozen_broker_stalls(own_broker, own_rig):
    own_rig.create("in", "end", partitions=2)
    worker = own_rig.worker("count").running(2)
    assert worker.http("/health")[0] == 200
    own_broker.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: len(worker.http("/health")[1]["stalled"]) == 2, "the stall to show")
        status, health = worker.http("/health")
    finally:
        own_broker.process.send_signal(signal.SIGCONT)
    assert (status, [item["partition"] for item in health["stalled"]]) == (503, [0, 1])
    eventually(lambda: worker.http("/health")[0] == 200, "recovery")
