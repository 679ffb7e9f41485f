"""How a Faust app's settings reach ingather's own connections."""

from typing import Any

from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth, server_list
from faust.types import AppT

from ingather.agents.cluster import REQUEST_TIMEOUT_MS


def connection_settings(app: AppT) -> dict[str, Any]:
    conf = app.conf
    return {
        "bootstrap_servers": server_list(conf.broker, 9092),
        "client_id": conf.broker_client_id,
        "request_timeout_ms": REQUEST_TIMEOUT_MS,
        **credentials_to_aiokafka_auth(conf.broker_credentials, conf.ssl_context),
    }
