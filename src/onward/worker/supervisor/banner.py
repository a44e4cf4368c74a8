"""The lines with which a worker says what it serves."""

from onward.model.names import suggestion
from onward.store.db.url import DatabaseUrl
from onward.worker.config import WorkerConfig
from onward.worker.log import WorkerLog
from onward.worker.protocol import Manifest

MOST_NAMED = 30
_NO_TASKS = "none. If they are in other modules, list those in App(include=[...])."


def introduce(
    log: WorkerLog, config: WorkerConfig, worker: str, location: DatabaseUrl, manifest: Manifest
) -> None:
    slots = f"processes {config.processes}, threads {config.threads}, async jobs {config.async_jobs}"
    log.say("worker", f"{worker} serves {manifest.name} ({slots})")
    log.say("database", str(location))
    declared = sorted({task.queue for task in manifest.tasks})
    everything = f"all ({_some(declared)})" if declared else "all"
    log.say("queues", ", ".join(config.queues) if config.queues else everything)
    for queue in config.queues or ():
        if queue not in declared and (hint := suggestion(queue, declared)):
            log.say("warning", f"no task declares the queue {queue!r}.{hint}")


def describe_code(log: WorkerLog, manifest: Manifest, earlier: Manifest | None) -> None:
    if earlier is None or earlier.tasks != manifest.tasks:
        log.say("tasks", _some(sorted(task.name for task in manifest.tasks)) or _NO_TASKS)
    if manifest.schedules and (earlier is None or earlier.schedules != manifest.schedules):
        log.say("schedules", _some([definition.name for definition in manifest.schedules]))


def _some(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + f" and {more} more" * (more > 0)
