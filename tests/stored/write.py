"""Writes the fixture: `python -m tests.stored.write`.

Once a format is released, its fixture must stay as it is. A new format gets a folder of its own.
"""

import shutil
import socket
import tempfile
from pathlib import Path
from unittest import mock

import msgspec
import rocksdict

from ingather.streams.route import Forwarded, Redrive
from ingather.tables import store as stores
from ingather.tables.layout import BIRTH
from tests.stored.app import END, IN, OPEN, Event
from tests.stored.driver import FOLDER, PAUSE_MS, ROUTE, START_MS, Driver, save_log

PADDING = "." * 1500  # three of these outgrow a row


def redrive(letter, event):
    _, key, value, headers, _ = IN.encode(event)
    item = Forwarded(IN.name, 0, 0, None, key, value, headers)
    return msgspec.msgpack.encode([Redrive(event.key, letter, item)])


def fill(driver):
    driver.catch_up()
    driver.send("dedup/quiet", 1)
    driver.send("dedup/busy", *range(50))
    for step in ("lowest", "highest", "first", "using"):
        driver.send(step, 5, 3)
    driver.send("first/closed", 1, 2, 3)
    driver.send("fold", 0, note="a" * 400)
    driver.send("fold", 0, note="b")
    driver.send("collect", 1, 2, 3, 4, note=PADDING)
    driver.send("pickled", 7)

    driver.send("opened/small", 9, note="ann bob", topic=OPEN)
    driver.send("opened/small", 1, note="ann")
    senders = [letter * 900 for letter in "abcde"]
    driver.send("opened/large", 8, note=" ".join([*senders, "fay"]), topic=OPEN)
    for n, sender in enumerate(senders):
        driver.send("opened/large", n, note=sender)
        driver.send("opened/early", n, note=sender)

    driver.send("order/whole", 1, 2, 3)
    driver.ask("accepted", "order/whole", 4)
    driver.ask("rejected", "order/whole", 100)
    driver.send("order/small", 1, 3)
    driver.send("order/large", 2, 3, 4, 5, note=PADDING)
    for id in range(60):
        driver.ask(f"parked {id}", "order/small", 1)
    driver.send("numbered", 0)
    driver.feed(ROUTE, redrive("letter", Event(key="numbered")))
    driver.send("call", 1, 2)
    driver.send("split", 3)
    driver.send("hop", 1, note="there")
    driver.send("market", 4, 6)
    driver.catch_up()

    # From here on the clocks stand still, so the signal is not acted on and records must wait.
    driver.now_ms += 1
    driver.send("all", 0, topic=END)
    driver.send("hop", 2, note="there")
    driver.commit()
    driver.send("hop", 3, note="there")
    driver.commit()
    driver.now_ms += PAUSE_MS - 1
    driver.feed(ROUTE, driver.parcels.pop(0))
    driver.send("dedup/waiting", 77)
    driver.commit()


def nameless_options():
    """The store's own options, but RocksDB is not to put the host's name in its files."""
    with tempfile.TemporaryDirectory() as folder:
        stores.Store(Path(folder)).close()
        for file in Path(folder).glob("OPTIONS-*"):
            file.write_text(file.read_text().replace("__hostname__", "fixture"))
        return rocksdict.Options.load_latest(folder)[0]


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    with mock.patch.object(stores, "_options", return_value=nameless_options()):
        store = stores.Store(FOLDER / "store")
    birth = [(BIRTH, bytes(16))]
    store.apply(birth, 1)
    driver = Driver(store, START_MS)
    fill(driver)
    store.close()
    save_log("changelog.jsonl", birth + driver.changelog)
    save_log("route.jsonl", [(None, parcel) for parcel in driver.parcels])
    for file in (FOLDER / "store").glob("LO[GC]*"):
        file.unlink()
    for file in (FOLDER / "store").iterdir():
        for private in (socket.gethostname(), str(FOLDER)):
            assert private.encode() not in file.read_bytes(), f"{file} holds {private}"


if __name__ == "__main__":
    main()
