"""The part of Confluent's schema registry API that Avro uses, on loopback."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PASSWORD = "registry-secret"


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://user:{PASSWORD}@127.0.0.1:{self.server_port}"
        self.schemas, self.subjects, self.status = [], {}, 200
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, subject, schema, references=()):
        self.schemas.append(
            {"id": len(self.schemas) + 1, "schema": json.dumps(schema), "references": references}
        )
        self.subjects[subject] = self.schemas[-1]
        return len(self.schemas)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, kind, name, *rest = self.path.split("/")
        if kind == "subjects":
            self.answer(self.server.subjects.get(name), 40401)
        else:
            self.answer(
                next((s for s in self.server.schemas if s["id"] == int(rest[0])), None), 40403
            )

    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"]
        self.answer({"id": self.server.add(self.path.split("/")[2], json.loads(schema))}, None)

    def answer(self, found, code):
        status, body = (200, found) if found else (404, {"error_code": code})
        if (
            self.headers["Authorization"]
            != f"Basic {base64.b64encode(f'user:{PASSWORD}'.encode()).decode()}"
        ):
            status, body = 401, {}
        if self.server.status != 200:
            status, body = self.server.status, {}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
