"""`onward worker`: turns its options into a `WorkerConfig`, and runs the supervisor in this process."""

from typing import Any

import click

from onward.cli.options import option_value
from onward.model.worker_config import MIN_CONNECTIONS, WorkerConfig

_COUNT = click.IntRange(min=1)


@click.command()
@click.argument("target", metavar="MODULE:APP", required=False)
@click.option("--app", metavar="MODULE:APP", help="The same as the argument.")
@click.option("--url", help="Use this database instead of the app's own.")
@click.option("--queues", metavar="A,B", help="Serve only these queues.  [default: all]")
@click.option(
    "--processes",
    type=_COUNT,
    metavar="N",
    help="The most runners to start.  [default: CPUs, at least 4 if memory allows]",
)
@click.option("--min-processes", type=_COUNT, metavar="N", help="Runners to keep when idle.  [default: 1]")
@click.option(
    "--idle-timeout", type=float, metavar="S", help="Seconds until other idle runners exit.  [default: 30]"
)
@click.option("--preload", is_flag=True, help="Import the app once, and fork the runners from that.")
@click.option("--threads", type=_COUNT, metavar="N", help="Sync jobs per runner.  [default: 1]")
@click.option("--async-jobs", type=_COUNT, metavar="N", help="Async jobs at once.  [default: 100]")
@click.option(
    "--grace", type=float, metavar="S", help="Seconds that jobs get to finish at shutdown.  [default: 25]"
)
@click.option(
    "--lease", type=float, metavar="S", help="Seconds of silence before others take over.  [default: 15]"
)
@click.option(
    "--connections",
    type=click.IntRange(min=MIN_CONNECTIONS),
    metavar="N",
    help="The most connections to PostgreSQL.  [default: 4 to 20, by what the server allows]",
)
@click.option("--max-jobs", type=_COUNT, metavar="N", help="Replace a runner after this many jobs.")
@click.option("--max-memory", type=_COUNT, metavar="MB", help="Replace a runner that has grown past this.")
@click.option(
    "--json-logs", "--json", is_flag=True, envvar="ONWARD_JSON_LOGS", help="Log a JSON object a line."
)
@click.option("--burst", is_flag=True, help="Exit once nothing is due or running.")
@click.option("--reload", is_flag=True, help="Load the code again when a .py file under this folder changes.")
def worker(app: str | None, queues: str | None, **options: Any) -> None:
    """Run the jobs of the app at MODULE:APP."""
    from onward.worker.supervisor.main import run

    options["target"] = options["target"] or app or option_value("app")
    if options["target"] is None:
        raise click.UsageError("name the app, as in `onward worker shop.jobs:app`")
    options["url"] = options["url"] or option_value("url")
    queue_names = None if queues is None else list(filter(None, map(str.strip, queues.split(","))))
    run(
        WorkerConfig(
            queues=queue_names, **{name: value for name, value in options.items() if value is not None}
        )
    )
