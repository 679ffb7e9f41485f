"""Faust's assignor, with weights, and with care for workers that run different code."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import faust
from faust.assignor.client_assignment import ClientAssignment
from faust.assignor.partition_assignor import PartitionAssignor
from faust.types import TP
from yarl import URL

from ingather.agents.access import reachable
from ingather.agents.balance import Member, balance
from ingather.streams.graph import Graph

if TYPE_CHECKING:
    from ingather.agents.host import Host
    from ingather.agents.pump import Pump


class Version(NamedTuple):
    """The names that a flow knows. Code that knows all of another's, and more, is newer."""

    names: list[str]
    routes: list[str]

    @classmethod
    def of(cls, graph: Graph) -> "Version":
        routes = sorted([*graph.sources, *graph.hops])
        retired = [name + mark for name in graph.retired for mark in ("", " retired")]
        return cls(sorted([*routes, *graph.steps, *retired]), routes)


class Assignor(PartitionAssignor):
    def __init__(self, app: faust.App, weight: float) -> None:
        super().__init__(app, replicas=app.conf.table_standby_replicas)
        self._weight = weight
        self.hosts: dict[str, Host] = {}
        """By assignment topic."""
        self.pumps: dict[str, Pump] = {}
        self._members: dict[str, Any] = {}

    def metadata(self, topics: set[str]) -> Any:
        metadata = super().metadata(topics)
        flows = {topic: Version.of(host.flow.graph) for topic, host in self.hosts.items()}
        extra = {"ingather": {"weight": self._weight, "flows": flows}}
        metadata.user_data = json.dumps(json.loads(metadata.user_data) | extra).encode()
        return metadata

    def assign(self, cluster: Any, member_metadata: Any) -> Any:
        self._members = {name: json.loads(m.user_data) for name, m in member_metadata.items()}
        return super().assign(cluster, member_metadata)

    def key_store(self, topic: str, key: bytes) -> URL:
        """Where Faust's table route sends a request. Its own answer assumes murmur2."""
        if topic not in self.hosts:
            return super().key_store(topic, key)
        owner = self._tps_url[TP(topic, self.hosts[topic].owner(key.decode()))]
        return reachable(self.hosts[topic].app, URL(owner))

    def owners(self, topic: str) -> set[URL]:
        return {URL(url) for tp, url in self._tps_url.items() if tp.topic == topic}

    def _global_table_standby_assignments(self, assignments: Any, partitions_by_topic: Any) -> Any:
        # Faust's last step before it encodes the assignment, and so the place to change it.
        adverts = [member.get("ingather", {}) for member in self._members.values()]
        flows = {topic for advert in adverts for topic in advert.get("flows", ())}
        flows &= partitions_by_topic.keys()
        while flows:
            leader = min(flows)
            # Topics that Faust keeps together stay together, so plain agents hold the same keys.
            topics = [t for t in partitions_by_topic if _same(assignments, t, leader)]
            members = self._eligible(assignments, leader, sorted(flows.intersection(topics)))
            shared = balance(partitions_by_topic[leader], self.replicas, members)
            for name, assignment in assignments.items():
                member = shared.get(name, Member())
                for topic in assignment.actives.keys() & topics:
                    assignment.actives[topic] = sorted(member.actives)
                    assignment.standbys[topic] = sorted(member.standbys)
            flows.difference_update(topics)
        return super()._global_table_standby_assignments(assignments, partitions_by_topic)

    def _eligible(
        self, assignments: Mapping[str, ClientAssignment], leader: str, flows: list[str]
    ) -> dict[str, Member]:
        members, names, routes = {}, {}, {}
        for name in (name for name in assignments if leader in assignments[name].actives):
            advert, held = self._members[name]["ingather"], self._members[name]["assignment"]
            actives, standbys = (
                set(held[role].get(leader, ())) for role in ("actives", "standbys")
            )
            members[name] = Member(advert["weight"], actives, standbys)
            versions = [Version(*advert["flows"][flow]) for flow in flows]
            names[name] = {
                (n, step) for n, version in enumerate(versions) for step in version.names
            }
            routes[name] = [version.routes for version in versions]
        # Older code keeps what it has, and gains nothing. If records now take other routes, tasks
        # on the two versions cannot vouch for each other's clocks, so it keeps nothing either.
        for name in names:
            newer = [other for other in names if names[name] < names[other]]
            members[name].may_gain = not newer
            if any(routes[other] != routes[name] for other in newer):
                del members[name]
        return members


def _same(assignments: Mapping[str, ClientAssignment], topic: str, other: str) -> bool:
    return all(a.actives.get(topic) == a.actives.get(other) for a in assignments.values())
