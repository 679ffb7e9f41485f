import json
import subprocess
import sys

from tests.kafka.rig import ROOT, each, events, eventually
from tests.registry import PASSWORD, Registry


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_send_and_tail(rig):
    rig.create("in")
    worker, file = rig.worker("copy").running(4), rig.folder / "events.csv"
    file.write_text("Key;N\n" + "".join(f"k{n % 7};{n}\n" for n in range(5000)) + "k0;many\n")
    refused = worker.cli("send", rig.name("in"), file, status=1).stderr
    assert "events.csv:5002: n: 'many'" in refused
    assert "Nothing was sent" in refused
    assert lines(worker.cli("send", rig.name("in"), file, "--skip-bad", "--json", status=1)) == [
        {"sent": 5000, "bad_rows": 1}
    ]
    rig.expect("out", 5000)
    placed = [
        {(record.key(), record.partition()) for record in rig.expect_records(topic, 5000)}
        for topic in ("in", "out")
    ]
    assert placed[0] == placed[1]
    assert len(lines(worker.cli("tail", rig.name("out"), "-n", 30, "--json"))) == 30

    follow = [
        sys.executable,
        "-c",
        "from ingather.cli import main; main()",
        "tail",
        "-A",
        "tests.kafka.apps",
        rig.name("in"),
        "-fn1",
    ]
    with subprocess.Popen(
        follow, cwd=ROOT, env=worker.env, stdout=subprocess.PIPE, text=True
    ) as tail:
        try:
            assert '"key":"k' in tail.stdout.readline()
            rig.send("in", [b"junk"])
            assert "undecodable" in tail.stdout.readline()
        finally:
            tail.terminate()
    rig.expect("flow-dead-letters", 1)
    assert (
        lines(worker.cli("tail", rig.name("flow-dead-letters"), "--json"))[0]["value"]["value"]
        == "junk"
    )
    worker.env["BROKER_URL"] = f"kafka://127.0.0.1:{worker.stop().port}"
    worker.cli("tail", rig.name("out"), status=3)


def test_send_reads_a_pipe_and_sends_all_of_it_or_nothing(rig):
    rig.create("in")
    worker, text = rig.worker("copy").running(4), "key,n\na,1\na,2\n"
    worker.cli("send", rig.name("in"), "/dev/stdin", stdin=text + "a,x\n", status=1)
    assert worker.cli("send", rig.name("in"), "/dev/stdin", stdin=text).stdout == "2 sent.\n"
    assert [event["n"] for event in rig.expect("out", 2)] == [1, 2]


def test_why_and_release_for_a_group(rig):
    rig.create("in", "open")
    worker = rig.worker("requests").running(4)
    rig.send("open", [{"key": key, "n": 3} for key in "ab"])
    rig.send("in", [{"key": key, "padding": "hello"} for key in "ab"])
    rig.handled()
    story = worker.cli("why", "a", "--url", f"http://127.0.0.1:{worker.port}").stdout
    for fact in ('status: "open"', "hello", "awaited: 3", "deadline: 20"):
        assert fact in story
    worker.cli("release", "replies", "a")
    worker.cli("release", "replies", "b", "--answer")
    assert [(o["key"], o["reason"], len(o["members"])) for o in rig.expect("incomplete", 1)] == [
        ("a", "given_up", 1)
    ]
    assert [(r["key"], r["reason"], r["value"]) for r in rig.expect("out", 1)] == [
        ("b", "released", 1)
    ]
    worker.cli("release", "nothing", "a", status=2)


def test_redrive_takes_each_letter_once_into_the_step_that_failed(rig):
    rig.create("in", "in2", "in3")
    worker = rig.worker("fussy", refuse="bad").running(4)
    sent = [
        ("direct", 1, "bad"),
        ("direct", 2, ""),
        ("buffered", 2, "bad"),
        ("buffered", 1, ""),
        ("hop", 1, "bad later"),
        ("gap", 2, ""),
        ("big", 1, "bad" + "x" * 900_000),
    ]
    rig.send("in", [{"key": key, "n": n, "padding": padding} for key, n, padding in sent])
    rig.expect("flow-dead-letters", 4)
    worker.stop().env["REFUSE"] = "nothing"
    worker.start()
    assert len(lines(worker.cli("redrive", "--dry-run", "--json"))) == 4
    assert [row["key"] for row in lines(worker.cli("redrive", "--key", "hop", "--json"))] == ["hop"]
    rig.expect("out", 2)
    worker.cli("redrive")
    worker.cli("release", "order", "gap")
    delivered = [(event["key"], event["n"]) for event in rig.expect("out", 7)]
    assert sorted(delivered) == sorted((key, n) for key, n, _ in sent)
    assert delivered.index(("direct", 1)) < delivered.index(("direct", 2))
    rig.expect_records("in", 7)


def test_one_keys_letters_show_in_its_story_and_are_redriven_in_order(rig):
    rig.create("in")
    rig.send("in", [{"key": "k", "n": n} for n in range(30)])
    worker = rig.worker("copy", refuse=1)
    rig.expect("flow-dead-letters", 30)
    assert (
        worker.cli("why", "k", "--url", f"http://127.0.0.1:{worker.port}").stdout.count(
            "dead letter"
        )
        == 30
    )
    worker.stop().env["REFUSE"] = ""
    worker.cli("redrive")
    worker.start()
    assert [event["n"] for event in rig.expect("out", 30)] == list(range(30))


def test_redrive_calls_a_sink_again(rig):
    rig.create("in")
    rig.send("in", [{"key": "A", "n": 1, "does": "fail"}])
    worker = rig.worker("deliver", module="tests.kafka.effects", folder=rig.folder, attempts=1)
    rig.expect("sink-dead-letters", 1)
    assert "failed again" in worker.cli("redrive", "--sink", "sink", status=1).stdout
    (rig.folder / "mended").touch()
    worker.cli("redrive", "--sink", "sink")
    assert json.loads((rig.folder / "delivered").read_text())[:2] == ["A", 1]


def test_check_names_the_way_forward_and_does_not_disturb_the_workers(rig):
    rig.create("in", "end")
    rig.send("in", events(100, keys=10))
    worker = rig.worker("count", add="step")
    rig.handled()
    assert lines(worker.cli("check", "--json")) == [{"flow": "flow", "keys": 10, "problems": []}]
    worker.env |= {"ADD": "", "PARTITIONS": "6"}
    problems = worker.cli("check", status=1).stdout
    assert "flow.retire('added')" in problems
    assert "resize" in problems
    assert rig.totals(10) == each(10, 10)
    assert worker.log.count(" is running") == 4


def test_a_registry_outage_pauses_the_flow_and_makes_no_dead_letter(rig):
    with Registry() as registry:
        id = registry.add(
            "x", {"type": "record", "name": "E", "fields": [{"name": "key", "type": "string"}]}
        )
        registry.status = 503
        rig.create("in", partitions=1)
        rig.send("in", [b"\0\0\0\0%c\2k" % id] * 3)
        worker = rig.worker("avro", registry=registry.url)
        eventually(lambda: worker.log.count("is paused") > 1, "the pause")
        eventually(lambda: worker.http("/health")[0] == 503, "health to show it")
        assert "schema registry" in worker.http("/health")[1]["stalled"][0]["problem"]
        registry.status = 200
        assert [event["key"] for event in rig.expect("out", 3)] == ["k"] * 3
    assert rig.records("flow-dead-letters") == []
    assert PASSWORD not in worker.whole_log + str(worker.http("/ingather/api/flows/flow/status"))
