"""The lines with which a worker says what it serves."""

from onward.model.names import suggestion
from onward.model.worker_config import WorkerConfig
from onward.store.db.url import DatabaseUrl
from onward.worker.log import WorkerLog
from onward.worker.protocol import Manifest

MAX_NAMES = 30
_NO_TASKS = "none. If they are in other modules, list those in App(include=[...])."


def describe_worker(
    log: WorkerLog, config: WorkerConfig, worker: str, url: DatabaseUrl, manifest: Manifest
) -> None:
    """Logs the worker's id, slots, database and queues, and warns of a queue that looks misspelled."""
    slots = f"processes {config.processes}, threads {config.threads}, async jobs {config.async_jobs}"
    log.write("worker", f"{worker} serves {manifest.name} ({slots})")
    log.write("database", str(url))
    declared = sorted({task.queue for task in manifest.tasks})
    everything = f"all ({_list_names(declared)})" if declared else "all"
    log.write("queues", ", ".join(config.queues) if config.queues else everything)
    for queue in config.queues or ():
        if queue not in declared and (did_you_mean := suggestion(queue, declared)):
            log.write("warning", f"no task declares the queue {queue!r}.{did_you_mean}")


def describe_code(log: WorkerLog, manifest: Manifest, earlier: Manifest | None) -> None:
    """Logs the app's tasks and schedules, unless they are those of the `earlier` manifest."""
    if earlier is None or earlier.tasks != manifest.tasks:
        log.write("tasks", _list_names(sorted(task.name for task in manifest.tasks)) or _NO_TASKS)
    if manifest.schedules and (earlier is None or earlier.schedules != manifest.schedules):
        log.write("schedules", _list_names([definition.name for definition in manifest.schedules]))


def _list_names(names: list[str]) -> str:
    more = len(names) - MAX_NAMES
    listed = ", ".join(names[:MAX_NAMES])
    return f"{listed} and {more} more" if more > 0 else listed
