"""A real PostgreSQL server on loopback, for tests and benchmarks."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from ingather.broker import free_port


def find_programs():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(path).resolve().parent for path in found if path), None)


class Postgres(contextlib.AbstractContextManager):
    def __enter__(self):
        self._folder, self._port = tempfile.mkdtemp(prefix="ingather-postgres-"), free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        self.url = f"postgresql://test@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "--username=test", "--auth=trust", "--no-sync", "--encoding=UTF8")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--wait", "--log", f"{self._folder}/log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def _run(self, program, *arguments):
        command = [find_programs() / program, "-D", self._folder, *arguments]
        subprocess.run(
            command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL
        )
