"""What a worker's process needs beyond what Faust gives it."""

import errno
import gc
import resource

import faust
from aiokafka.errors import KafkaConnectionError
from aiokafka.producer import sender
from faust.transport.consumer import ConsumerThread
from mode.threads import ServiceThread, WorkerThread

_GC_THRESHOLD = 100_000
_WANTED_DESCRIPTORS = 65_536


class _DaemonThread(WorkerThread):
    """If an app stops as it joins its group, Faust's consumer thread can wait for it for ever."""

    def __init__(self, service: ServiceThread) -> None:
        super().__init__(service)
        self.daemon = True


def prepare_process(app: faust.App) -> None:
    ConsumerThread.Worker = _DaemonThread
    app.on_partitions_assigned.connect(_tune)
    _explain_failed_start(app)


def _explain_failed_start(app: faust.App) -> None:
    """Faust ends with a long traceback and has no hook for it. A note makes its last line help."""
    start = app.start

    async def start_or_explain() -> None:
        try:
            await start()
        except KafkaConnectionError as error:
            error.add_note("Check the app's broker= or BROKER_URL, or start `ingather broker`.")
            raise
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                error.add_note("Give each worker on a machine its own --web-port and --datadir.")
            raise

    app.start = start_or_explain  # type: ignore[method-assign]


async def _tune(*_: object, **__: object) -> None:
    # Cached rows are many small containers with no cycles, which the collector would scan in vain.
    if 0 < gc.get_threshold()[0] < _GC_THRESHOLD:
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)
    # A transaction that follows another at once is told to wait while the last one's markers are
    # written, which takes about a millisecond. aiokafka would wait twenty.
    sender.BACKOFF_OVERRIDE = 0.002
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = (
        _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
    )
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
