"""Runs a seed, and holds what Kafka has committed against the model."""

import base64
import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tests.deterministic import flows, model
from tests.deterministic.loop import VirtualLoop
from tests.deterministic.world import World

_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None  # opening a RocksDB syncs files


def run(seed):
    loop = VirtualLoop()
    with tempfile.TemporaryDirectory(dir=_MEMORY) as folder:
        world = World(seed, loop, Path(folder))
        try:
            with world.installed():
                loop.run_until_complete(world.run())
            check(world)
        except Exception as error:
            setting = f"seed {seed}: {world.partitions} partitions, backlog {world.backlog_s} s"
            error.add_note("\n".join(map(str, [setting, *world.steps, *world.story])))
            raise
        finally:
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()
    return world


def by_key(world, topic):
    found = defaultdict(list)
    for time_ms, _, value, _ in world.kafka.committed(topic):
        item = json.loads(value)
        found[item["key"]].append(item | {"written_ms": time_ms})
    return found


def names(items):
    return [item["name"] for item in items]


def labels(items):
    return [(item["key"], item["name"], item["n"]) for item in items]


def check(world):
    letters = [json.loads(record[2]) for record in world.kafka.committed("app-flow-dead-letters")]
    assert all(letter["value"] for letter in letters), f"a dead letter is empty: {letters}"
    buried = Counter(
        (letter["step"] if letter["origin"] is None else "poison", item["name"])
        for letter in letters
        for item in [json.loads(base64.urlsafe_b64decode(letter["value"]))]
    )
    taps = [by_key(world, f"tap{number}") for number in range(len(world.steps) + 1)]
    times = check_intake(world, taps, buried)
    for number, step in enumerate(world.steps):
        name, given = f"step{number}", taps[number + 1]
        taken = {
            key: [(item, times.get((key, item["name"]))) for item in items]
            for key, items in taps[number].items()
        }
        check_backlog_order(world, number, taken)
        if isinstance(step, model.Call):
            check_tickets(step, taps[number], given)
        elif isinstance(step, model.Rekey | model.Split):
            is_raw = all(isinstance(other, model.Split) for other in world.steps[:number])
            times = check_hop(step, taken, given, world.sent if is_raw else ())
        else:
            assert given.keys() <= taken.keys()
            times = {}
            for key in taken:
                made = check_key(world, step, name, key, taken[key], given[key], buried)
                times |= {(key, name): time for name, time in made}
    assert not +buried, f"dead letters that nothing explains: {+buried}"
    check_nothing_is_left(world)


def check_intake(world, taps, buried):
    """Each record is taken once or buried once, and those of one key and log keep their order."""
    taken = Counter(item["name"] for items in taps[0].values() for item in items)
    for item, _, _ in world.sent:
        if item["is_poison"] and buried["poison", item["name"]]:
            buried["poison", item["name"]] -= 1
            taken[item["name"]] += 1
    assert taken == Counter(item["name"] for item, _, _ in world.sent), "lost or doubled input"
    passed = taps[flows.poisoned_at(world.steps)].values()
    assert not any(item["is_poison"] for items in passed for item in items), "a failure was kept"
    places = {item["name"]: (id(log), n) for n, (item, _, log) in enumerate(world.sent)}
    for items in taps[0].values():
        latest = {}
        for log, place in map(places.get, names(items)):
            assert place > latest.get(log, -1), "one partition's records were reordered"
            latest[log] = place
    return {(item["key"], item["name"]): time for item, time, _ in world.sent}


def check_hop(step, taken, given, raw):
    """An earlier key's items keep their order. Straight from topics, each partition's do."""
    logs = {item["name"]: log for item, _, log in raw}
    sent, runs = {}, defaultdict(list)
    for key, items in taken.items():
        for item, time in step.expect(items):
            sent[item["key"], item["name"]] = time
            runs[item["key"], key, logs.get(item["name"].partition(".")[0])].append(item["name"])
    arrived = Counter((key, name) for key, items in given.items() for name in names(items))
    assert arrived == Counter(list(sent)), "a hop lost or doubled an item"
    for (key, *_), run in runs.items():
        assert [name for name in names(given[key]) if name in run] == run, "a hop changed the order"
    return sent


def check_backlog_order(world, number, taken):
    """A step whose answers depend on time gets a backlog oldest first, whatever its partitions."""
    step, before = world.steps[number], world.steps[:number]
    if getattr(step, "limit", None) in ("timeout", "idle", "at") and not (
        world.is_skewed or any(isinstance(s, model.Gather | model.Resequence) for s in before)
    ):
        for key, items in taken.items():
            times = [time for _, time in items if time and time < world.started_ms - 3000]
            assert times == sorted(times), f"{key} came out of order in a backlog: {items}"


def check_tickets(step, asked, answered):
    asked, answered = ([i for items in tap.values() for i in items] for tap in (asked, answered))
    assert Counter(labels(asked)) == Counter(labels(answered)), "a call has no answer, or two"
    for counter in range(step.counters):
        tickets = sorted(int(i["reason"]) for i in answered if i["n"] % step.counters == counter)
        assert tickets == list(range(1, len(tickets) + 1)), "a command ran twice, or not at all"


def check_key(world, step, name, key, taken, given, buried):
    """Returns the names and times of what the step made for one key."""
    if isinstance(step, model.Gather):
        return check_groups(world, step, name, key, taken, given)
    if isinstance(step, model.Dedup) and not model.times_are_known(taken):
        assert {item["n"] for item in given} == {item["n"] for item, _ in taken}
        return []
    expected = step.expect(taken)
    if isinstance(step, model.Resequence):
        expected, abandoned = expected
        for item in abandoned:
            buried[name, item["name"]] -= 1
            assert buried[name, item["name"]] >= 0, "an event vanished from a reorder buffer"
    assert labels(given) == labels(item for item, _ in expected), (
        f"{name} made {labels(given)} of {taken}"
    )
    return [(item["name"], time) for item, time in expected]


def check_groups(world, step, name, key, taken, results):
    incomplete, late = (by_key(world, f"{name}-{side}")[key] for side in ("incomplete", "late"))
    times = [time for _, time in taken]
    if not model.times_are_known(taken) or (step.limit == "idle" and times != sorted(times)):
        seen = Counter(names(late)) + Counter(m for o in results + incomplete for m in o["members"])
        members = Counter(i["name"] for i, _ in taken if not (step.has_opener and i["n"] == 1))
        assert step.algorithm == "highest" or members <= seen, "a member vanished"
        assert seen <= Counter(item["name"] for item, _ in taken), "a member was doubled"
        return []
    outcomes, expected_late = step.expect(taken)
    answers = [o for o in outcomes if o[0] and o[1] not in ("give_up_after", "never_opened")]
    for found, expected in (
        (results, answers),
        (incomplete, [o for o in outcomes if o not in answers]),
    ):
        assert [(o["members"], o["reason"]) for o in found] == [o[:2] for o in expected], (
            f"{name} made {found} of {taken}, and the model {expected}"
        )
        for outcome, (*_, due_ms) in zip(found, expected, strict=True):
            latest_ms = min(seen_ms for clock_ms, seen_ms in world.settled if clock_ms >= due_ms)
            assert due_ms <= outcome["written_ms"] <= latest_ms, f"{outcome} was due at {due_ms}"
    assert sorted(names(late)) == sorted(expected_late), f"{name} has other late items for {key}"
    return [(result["name"], time) for result, (*_, time) in zip(results, answers, strict=True)]


def check_nothing_is_left(world):
    """Beside the birth and the checkpoint, only rows with a count may outlast their deadlines."""
    counts = any(isinstance(step, model.Number | model.Call) for step in world.steps)
    for log in world.kafka.topics[f"app-flow-changelog-{world.partitions}"]:
        state = {key: value for _, key, value, _ in log.committed().values()}
        left = {key[:1] for key, value in state.items() if value is not None}
        assert left <= {b"B", b"C", *[b"R"] * counts}, f"state that never expires: {left}"
