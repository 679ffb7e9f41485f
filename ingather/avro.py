"""Avro with a Confluent-style schema registry. It needs the `avro` extra."""

import base64
import io
import json
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import fastavro
from fastavro.read import LOGICAL_READERS
from fastavro.write import LOGICAL_WRITERS

from ingather.streams.codec import Headers
from ingather.streams.errors import RecordError, Unavailable

__all__ = ["Avro"]

_MAGIC, _ID_END = 0, 5
_WAIT_S, _TIMEOUT_S, _ASK_AGAIN_S = 2, 10, 2
_NO_SUCH_SCHEMA = 40403
_MAX_ID, _MAX_ASKED = 2**31 - 1, 1000
_MAX_DECIMAL_BYTES = 1000


class Avro:
    """`registry` is a URL, with a user and password if it needs them.

    Records are written with `schema`, which is registered under `<topic>-value`, or if it is None
    with that subject's latest version.
    """

    def __init__(
        self,
        registry: str,
        schema: Mapping[str, Any] | None = None,
        *,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        self._registry, self._schema = _Registry(registry, ssl_context), schema
        if schema is not None:
            fastavro.parse_schema(dict(schema))
        self._parsed: dict[int, Any] = {}
        self._written_ids: dict[str, int] = {}

    def decode(self, body: bytes, headers: Headers) -> object:
        if len(body) < _ID_END or body[0] != _MAGIC:
            raise RecordError(
                "not Avro with a schema id: it must start with a zero byte and the id"
            )
        id, file = int.from_bytes(body[1:_ID_END]), io.BytesIO(body[_ID_END:])
        if id > _MAX_ID:  # a registry would not say that it has none, and the flow would wait
            raise RecordError(f"no registry has a schema {id}")
        schema = self._schema_of(id)
        try:
            data = fastavro.schemaless_reader(file, schema)
        except Exception as error:
            raise RecordError(f"not Avro of schema {id}: {error!r}") from None
        if file.read(1):
            raise RecordError("bytes are left over, so the record was not written with its schema")
        return data

    def encode(self, data: Any, topic: str) -> bytes:
        if topic not in self._written_ids:
            versions = f"/subjects/{quote(topic)}-value/versions"
            if self._schema is None:
                answer = self._registry.ask(f"{versions}/latest")
            else:
                answer = self._registry.ask(
                    versions, json.dumps({"schema": json.dumps(self._schema)})
                )
            self._written_ids[topic] = answer["id"]
        id, file = self._written_ids[topic], io.BytesIO()
        file.write(bytes([_MAGIC]) + id.to_bytes(_ID_END - 1))
        fastavro.schemaless_writer(file, self._schema_of(id), data)
        return file.getvalue()

    def _schema_of(self, id: int) -> Any:
        if id not in self._parsed:
            answer = self._registry.ask(f"/schemas/ids/{id}")
            if answer.get("schemaType", "AVRO") != "AVRO":
                raise RecordError(f"schema {id} is {answer['schemaType']}, not Avro")
            self._parsed[id] = self._parse(answer, {})
        return self._parsed[id]

    def _parse(self, answer: Mapping[str, Any], named: dict[str, Any]) -> Any:
        for used in answer.get("references", ()):
            if used["name"] not in named:
                path = f"/subjects/{quote(used['subject'], safe='')}/versions/{used['version']}"
                self._parse(self._registry.ask(path), named)
        return fastavro.parse_schema(json.loads(answer["schema"], object_hook=_bounded), named)


def _bounded(part: dict[str, Any]) -> dict[str, Any]:
    """A decimal takes quadratic time to read: minutes for 1 MB. Ours get a type with a limit."""
    is_decimal = (part.get("type"), part.get("logicalType")) == ("bytes", "decimal")
    return part | {"logicalType": "ingather-decimal"} if is_decimal else part


def _read_decimal(data: bytes, *schemas: Any) -> Any:
    if len(data) > _MAX_DECIMAL_BYTES:
        raise ValueError(f"a decimal has {len(data):,} bytes; the limit is {_MAX_DECIMAL_BYTES:,}")
    return LOGICAL_READERS["bytes-decimal"](data, *schemas)


LOGICAL_READERS["bytes-ingather-decimal"] = _read_decimal
LOGICAL_WRITERS["bytes-ingather-decimal"] = LOGICAL_WRITERS["bytes-decimal"]


class _Registry:
    """Asks in a thread, so that an outage costs the event loop one short wait and no more."""

    def __init__(self, url: str, ssl_context: ssl.SSLContext | None) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise ValueError("The registry needs an http:// or https:// URL.")
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()
        self._authorization = parts.username and f"Basic {base64.b64encode(login).decode()}"
        self._ssl_context, self._thread = ssl_context, ThreadPoolExecutor(1)
        self._asked: dict[tuple[str, str | None], tuple[float, Future[Any]]] = {}

    def ask(self, path: str, body: str | None = None) -> Any:
        now = time.monotonic()
        asked_at, answer = self._asked.get((path, body), (0.0, None))
        if answer is None or (
            answer.done() and answer.exception() and now > asked_at + _ASK_AGAIN_S
        ):
            is_down = answer is not None and isinstance(answer.exception(), Unavailable)
            answer = self._thread.submit(self._request, path, body)
            self._asked[path, body] = now, answer
            if len(self._asked) > _MAX_ASKED:  # stray bytes can name any number of ids
                del self._asked[next(iter(self._asked))]
            wait([answer], 0 if is_down else _WAIT_S)
        if not answer.done():
            raise Unavailable(f"The schema registry at {self._url} has not answered.")
        if error := answer.exception():
            raise type(error)(*error.args)
        return answer.result()

    def _request(self, path: str, body: str | None) -> Any:
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        request = urllib.request.Request(self._url + path, body.encode() if body else None, headers)
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            with urllib.request.urlopen(
                request, timeout=_TIMEOUT_S, context=self._ssl_context
            ) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as refusal:
            with refusal:
                problem = f"{refusal.status} {refusal.read(500).decode(errors='replace')}"
            # Only the registry's own word condemns a record. A proxy or a wrong URL gives 404 too.
            if body is None and refusal.status == 404 and str(_NO_SUCH_SCHEMA) in problem:
                raise RecordError(f"the registry has no schema {path.rpartition('/')[2]}") from None
        except Exception as error:
            problem = str(error)
        raise Unavailable(f"The schema registry at {self._url} did not serve {path}: {problem}")
