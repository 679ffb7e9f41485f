"""Faust's leader election, able to start while a broker is down."""

from aiokafka.errors import KafkaError
from faust.assignor.leader_assignor import LeaderAssignor

from ingather.agents.errors import keep_trying
from ingather.tables.errors import Halt


class PatientLeaderAssignor(LeaderAssignor):
    """Faust asks one broker, once, to create the leader topic, and exits if that one is down."""

    async def on_start(self) -> None:
        await keep_trying(self._start_once, "Faust's leader topic was being set up")

    async def _start_once(self) -> None:
        try:
            await super().on_start()
        except KafkaError as error:
            if error.retriable:
                raise
            raise Halt(f"Kafka refused to create {self._leader_topic_name}: {error}") from error
        self._leader_topic.internal = False  # or Faust declares it again as it subscribes
