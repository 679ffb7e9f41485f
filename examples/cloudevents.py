"""CloudEvents in both Kafka modes, deduplicated by source and id, and written as structured."""

import base64
import json
from datetime import timedelta
from typing import Any

import faust
from pydantic import BaseModel

from ingather import Flow, Headers, Topic
from ingather.faust import attach


class CloudEvent(BaseModel, extra="allow"):  # extensions and data pass through
    specversion: str
    source: str
    id: str
    type: str


class BothModes:
    """In binary mode the attributes are `ce_` headers, and the body is the data alone."""

    def decode(self, body: bytes, headers: Headers) -> object:
        text = {name.lower(): value.decode(errors="replace") for name, value in headers if value}
        kind = text.get("content-type", "")
        if "ce_specversion" not in text or kind.startswith("application/cloudevents"):
            return json.loads(body)
        event: dict[str, Any] = {
            n.removeprefix("ce_"): v for n, v in text.items() if n.startswith("ce_")
        }
        if kind:
            event["datacontenttype"] = kind
        if body and kind.partition(";")[0].endswith("json"):
            event["data"] = json.loads(body)
        elif body:
            event["data_base64"] = base64.b64encode(body).decode()
        return event

    def encode(self, data: Any, topic: str) -> bytes:
        return json.dumps(data).encode()


# An id is unique only within its source, and dedup scopes ids to the routing key.
EVENTS = Topic("events", CloudEvent, key=lambda event: event.source, codec=BothModes())
UNIQUE = Topic("unique-events", CloudEvent, key=lambda event: event.source)

flow = Flow("unique")
flow.read(EVENTS).dedup("seen", id=lambda event: event.id, remember=timedelta(days=1)).to(UNIQUE)

app = faust.App("cloudevents")
attach(app, flow)
