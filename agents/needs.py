"""The topics and rights that an app's workers need."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ingather.agents.cluster import Cluster
from ingather.tables.errors import Halt


class Need(NamedTuple):
    kind: str
    """As kafka-acls.sh spells it: topic, group or transactional-id."""
    name: str
    rights: tuple[str, ...]
    partitions: int = 0
    """For a topic that ingather creates."""
    config: Mapping[str, str] = {}
    is_prefix: bool = False
    replicas: int = 1

    def replicated(self, replicas: int, brokers: int) -> "Need":
        if not self.partitions:
            return self
        if replicas == 1:  # Faust's default, with which one broker's disk would take the state
            replicas = min(_SAFE_REPLICAS, brokers)
        durable = {"min.insync.replicas": "2"} if replicas >= _SAFE_REPLICAS else {}
        return self._replace(replicas=replicas, config={**self.config, **durable})

    @property
    def topic_options(self) -> str:
        settings = "".join(f" --config {name}={value}" for name, value in self.config.items())
        size = f"--partitions {self.partitions} --replication-factor {self.replicas}"
        return f"--topic {self.name} {size}{settings}"

    @property
    def acl_options(self) -> str:
        operations = "".join(f" --operation {right}" for right in self.rights)
        pattern = " --resource-pattern-type prefixed" if self.is_prefix else ""
        return f"--{self.kind} {self.name}{pattern}{operations}"


READ, WRITE = ("Read",), ("Write", "DescribeConfigs")
DEAD_LETTERS_CONFIG = {"retention.ms": str(60 * 86_400_000)}
"""Kafka's week can pass unnoticed. This stays within the time for which a redrive is remembered."""

_SAFE_REPLICAS = 3


def merged(needs: Iterable[Need]) -> Iterator[Need]:
    found: dict[tuple[str, str], Need] = {}
    for need in needs:
        other = found.get((need.kind, need.name), need)
        rights = tuple(dict.fromkeys(other.rights + need.rights))
        found[need.kind, need.name] = (other if other.partitions else need)._replace(rights=rights)
    yield from found.values()


async def provide(
    cluster: Cluster, needs: Iterable[Need], replicas: int, *, may_create: bool
) -> list[str]:
    """Create the topics that are missing and return their names, or say how to."""
    wanted = {need.name: need for need in needs if need.partitions}
    cluster.topics |= wanted.keys()
    await cluster.refresh()
    missing, refused = [name for name in wanted if name not in cluster.sizes], []
    for need in (wanted[name].replicated(replicas, cluster.brokers) for name in missing):
        reason: str | None = "topic_allow_declare is off"
        if may_create:
            reason = await cluster.create(need.name, need.partitions, need.replicas, need.config)
        if reason:
            refused.append(f"  {need.topic_options}  # {reason}")
    if refused:
        advice = (
            "Create these topics, with `ingather topics --create` or `kafka-topics.sh --create`:"
        )
        raise Halt("\n".join([advice, *refused]))
    await cluster.wait_until(lambda: wanted.keys() <= cluster.sizes.keys())
    return missing
