"""A broker that demands TLS, a password and rights. The test itself comes in by a side door."""

import json
import subprocess

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from ingather.broker import Broker, free_port
from tests.kafka.rig import Rig, events, eventually

PASSWORD = "kafka-secret-word"


@pytest.fixture
def secured(tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run(
        ["openssl", *request, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    (tmp_path / "store.pem").write_text(key.read_text() + certificate.read_text())
    plain, controller = free_port(), free_port()
    listeners = f"PLAINTEXT://127.0.0.1:{plain},SASL_SSL://127.0.0.1:{port}"
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    login = f'{module} required user_worker="{PASSWORD}";'
    settings = {
        "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}",
        "advertised.listeners": listeners,
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,"
        "CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tmp_path / "store.pem",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    with Broker(tmp_path / "kafka", plain, settings) as broker:
        rig = Rig(broker.address, tmp_path)
        yield (
            rig,
            {
                "BROKER_URL": f"kafka://127.0.0.1:{port}",
                "PASSWORD": PASSWORD,
                "CERTIFICATE": str(certificate),
            },
        )
        rig.close()


def grant(rig, needs):
    kinds = {
        "topic": ResourceType.TOPIC,
        "group": ResourceType.GROUP,
        "transactional-id": ResourceType.TRANSACTIONAL_ID,
    }
    bindings = [
        AclBinding(
            kinds[need["kind"]],
            need["name"],
            ResourcePatternType.PREFIXED if need["is_prefix"] else ResourcePatternType.LITERAL,
            "User:worker",
            "*",
            AclOperation[right.replace("Configs", "_Configs").upper()],
            AclPermissionType.ALLOW,
        )
        for need in needs
        for right in need["rights"]
    ]
    for granted in rig.admin.create_acls(bindings).values():
        granted.result()


def test_a_worker_runs_with_just_the_rights_that_topics_prints(secured):
    rig, login = secured
    rig.create("in", "end")
    worker = rig.worker(
        "count", copy=1, with_sink=1, settings='{"topic_allow_declare": false}', **login
    )
    assert "Correct the right" in worker.halted()
    secure, worker.env = (
        worker.env,
        worker.env | {"BROKER_URL": f"kafka://{rig.address}", "PASSWORD": ""},
    )
    grant(rig, map(json.loads, worker.cli("topics", "--create", "--json").stdout.splitlines()))
    worker.env = secure
    worker.start().running(4)
    rig.send("in", events(100, keys=10), partitioner="consistent_random")
    rig.handled()
    assert sum(rig.totals(10).values()) == 100
    eventually(lambda: worker.log.count("the sink got") == 100, "the sink")
    worker.cli("check")
    shown = [worker.http(f"/ingather/api/flows/flow/{view}") for view in ("status", "dead-letters")]
    assert [status for status, _ in shown] == [200, 200]
    assert "Authorization" not in worker.stop().log
    assert PASSWORD not in worker.whole_log + str(shown)

    worker.env["PASSWORD"] = "a-wrong-secret"
    assert "a-wrong-secret" not in worker.cli("check", status=3).stderr
