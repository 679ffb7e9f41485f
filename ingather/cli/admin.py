"""Commands to run before a deploy: topics and check."""

import sys
from collections import Counter
from contextlib import aclosing

import click

from ingather.agents.cluster import Cluster
from ingather.agents.needs import Need, merged, provide
from ingather.cli.common import (
    Command,
    Project,
    app_option,
    as_line,
    json_option,
    on_kafka,
    printable,
    progress_bar,
)
from ingather.streams.flow import Flow


@click.command(cls=Command)
@app_option
@click.option("--create", is_flag=True, help="Create the topics that are missing.")
@json_option
def topics(project: Project, create: bool, as_json: bool) -> None:
    """Print the topics, settings and rights that an app's workers need."""
    from ingather.agents.site import Site, app_needs

    async def plan() -> tuple[list[Need], dict[str, int]]:
        app, needs = project.app, app_needs(project.app)
        for flow in project.flows:
            async with Site(app, flow).look(must_exist=False) as site:
                needs += site.needs()
        for pump in project.attached.pumps.values():
            needs += pump.needs()
        needs = list(merged(needs))
        async with aclosing(
            Cluster(project.settings, [n.name for n in needs if n.kind == "topic"])
        ) as cluster:
            await cluster.client.bootstrap()
            await cluster.refresh()
            replicas = app.conf.topic_replication_factor
            if create:
                await provide(cluster, needs, replicas, may_create=True)
            return [need.replicated(replicas, cluster.brokers) for need in needs], cluster.sizes

    needs, sizes = on_kafka(plan())
    if as_json:
        for need in needs:
            click.echo(
                as_line(need._asdict() | {"exists": need.name in sizes or need.kind != "topic"})
            )
        return
    click.echo("Topics, as options for `kafka-topics.sh --create`:")
    for need in (need for need in needs if need.kind == "topic"):
        options = (
            need.topic_options
            if need.partitions
            else f"{need.name} is an input, which its producers own"
        )
        click.echo(f"  {'exists ' if need.name in sizes else 'missing'}  {options}")
    click.echo("Rights, as options for `kafka-acls.sh --add --allow-principal <user>`:")
    for need in needs:
        click.echo(f"  {need.acl_options}")


@click.command(cls=Command)
@app_option
@json_option
def check(project: Project, as_json: bool) -> None:
    """Say whether this code can open the stored state, and if not, what to do.

    It reads every changelog into a scratch folder and changes nothing, so workers can be running.
    """
    from ingather.agents.inspection import check_partition
    from ingather.agents.site import Site

    async def inspect(flow: Flow) -> tuple[int, list[str]]:
        keys, problems = 0, Counter[str]()
        async with Site(project.app, flow).look(must_exist=False) as site:
            if site.names.assignment not in site.cluster.sizes:
                return 0, []
            problems.update(filter(None, [site.count_problem()]))
            with progress_bar(site.partitions, site.flow.name) as bar:
                for partition in range(site.partitions):
                    found, problem = await check_partition(site, partition)
                    keys += found
                    problems.update(filter(None, [problem]))
                    bar.update(1)
        return keys, list(problems)

    is_fine = True
    for flow in project.flows:
        keys, problems = on_kafka(inspect(flow))
        is_fine &= not problems
        if as_json:
            click.echo(as_line({"flow": flow.name, "keys": keys, "problems": problems}))
        else:
            for line in problems or [f"this code opens its state ({keys:,} keys)."]:
                click.echo(f"{flow.name}: {printable(line)}")
    sys.exit(not is_fine)
