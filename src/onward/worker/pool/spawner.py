"""Starts a worker's runners, and learns from them what the app can do."""

import os
from collections.abc import Callable

from onward.model.task_spec import TaskSpec
from onward.model.worker_config import WorkerConfig
from onward.store.jobs.task_specs import by_stored_name
from onward.worker.clock import Clock
from onward.worker.log import WorkerLog
from onward.worker.platform import posix
from onward.worker.platform.runner_process import RunnerProcess
from onward.worker.pool.code_versions import CodeVersions
from onward.worker.pool.runner_handle import RunnerHandle
from onward.worker.protocol import LoadedSource, Manifest, Setup

RESPAWN_DELAY = 2.0  # after a runner failed to start
SLOW_START = 20.0


class Spawner:
    """Owns the list of runners, and the manifest of the newest code that one of them has loaded."""

    def __init__(
        self, config: WorkerConfig, log: WorkerLog, clock: Clock, start_process: Callable[[], RunnerProcess]
    ) -> None:
        self._config, self._log, self._clock = config, log, clock
        self._start_process = start_process
        self.runners: list[RunnerHandle] = []
        self.manifest: Manifest | None = None
        self.start_failure: str | None = None  # reason the last runner could not start
        self.known_tasks: dict[str, TaskSpec] = {}  # also the tasks that newer code has dropped
        self._spawn_at = 0.0
        self.versions = CodeVersions()
        self._manifest_spawned_at = 0.0  # of the runner that sent the manifest
        self._manifest_changes = 0  # `versions.changes` when it was adopted
        self._liveness_lock: int | None = None

    def may_grow(self) -> bool:
        """Whether the worker has fewer runners than it is allowed."""
        return len(self.runners) < self._config.processes

    def expects_another(self) -> bool:
        """Whether one more runner is on its way, or could be."""
        return self.start_failure is None and (
            self.may_grow() or not all(runner.ready for runner in self.runners)
        )

    def grow(self) -> None:
        """Starts more runners. Each call at most doubles the number that are ready."""
        if self._clock.now() < self._spawn_at:
            return
        ready = sum(runner.ready for runner in self.runners)
        wanted = min(ready + max(1, ready), self._config.processes) - len(self.runners)
        for _ in range(wanted):
            try:
                self._spawn()
            except OSError as error:
                self.note_start_failure(f"a runner could not be started: {error.strerror}")
                return

    def _spawn(self) -> None:
        config, runner = self._config, RunnerHandle(self._start_process(), self._clock)
        self.runners.append(runner)
        runner.send(
            Setup(
                target=config.target,
                url=config.url,
                search_path=config.search_path,
                modules=config.modules,
                threads=config.threads,
                async_jobs=config.async_jobs,
                json_logs=config.json_logs,
                descriptors=tuple(runner.process.descriptors),
            )
        )
        if self._liveness_lock is not None:
            runner.process.share_descriptor(self._liveness_lock)

    def cancel_respawn_delay(self) -> None:
        """Lets `grow` start runners at once after a failure, because the code has changed since."""
        self._spawn_at = 0.0

    def share_liveness_lock(self, descriptor: int | None) -> None:
        """Has every runner hold the worker's lock file, so that it is free only once all of them are dead."""
        self._liveness_lock = descriptor
        if descriptor is not None:
            for runner in self.runners:
                runner.process.share_descriptor(descriptor)

    def note_start_failure(self, reason: str) -> None:
        """Logs why a runner could not start, and delays the next try.

        Without `--reload`, the first runner's failure is not logged: the worker exits with it instead.
        """
        if reason != self.start_failure and (self.manifest is not None or self._config.reload):
            self._log.write("error", f"{reason}; waiting for a change" if self._config.reload else reason)
        self.start_failure, self._spawn_at = reason, self._clock.now() + RESPAWN_DELAY

    def note_sources(self, runner: RunnerHandle, sources: list[LoadedSource]) -> list[RunnerHandle]:
        """Notes what a runner has loaded. Returns the runners that this shows to have older code."""
        checksums = {path: checksum for path, checksum, _ in sources}
        runner.add_sources(checksums)
        self.versions.record(sources)
        outdated = {
            other: path
            for other in self.runners
            if not other.outdated and (path := self.versions.first_outdated(other.sources, checksums))
        }
        if outdated:
            module = os.path.basename(next(iter(outdated.values())))
            self._report_retirement(f"the module {module} has changed", len(outdated))
        return list(outdated)

    def note_manifest(self, runner: RunnerHandle, manifest: Manifest) -> list[RunnerHandle]:
        """Adopts the manifest of a runner that has become ready, if its code is new.

        Returns the runners that must retire, as their tasks are not those of the newest manifest. Tasks can
        differ with no change to any module, where a setting or a data file declares them.
        """
        self.start_failure = None
        if runner.retiring:
            return []
        has_new_code = self.versions.changes != self._manifest_changes
        has_other_tasks = self.manifest is None or _comparable(manifest) != _comparable(self.manifest)
        if has_other_tasks and not has_new_code and runner.spawned_at < self._manifest_spawned_at:
            outdated = [runner]
        elif has_other_tasks or has_new_code or self._config.reload:
            self.manifest = manifest
            self._manifest_spawned_at, self._manifest_changes = runner.spawned_at, self.versions.changes
            self.known_tasks |= by_stored_name(manifest.tasks)
            others = [other for other in self.runners if other is not runner and other.ready]
            outdated = [other for other in others if has_other_tasks and not other.outdated]
        else:
            outdated = []
        if outdated:
            self._report_retirement("the app's tasks have changed", len(outdated))
        return outdated

    def _report_retirement(self, reason: str, count: int) -> None:
        runners = "1 runner" if count == 1 else f"{count} runners"
        self._log.write("retiring", f"{runners} with older code, once running jobs have finished: {reason}")

    def warn_if_slow_to_start(self, runner: RunnerHandle) -> None:
        """Logs a warning if a runner is taking long to import the app."""
        if self._clock.now() - runner.spawned_at > SLOW_START:
            self._log.write_once(
                "warning", f"{self._config.target} has not loaded after {SLOW_START:g} s; still waiting"
            )

    def remove(self, runner: RunnerHandle, exit_code: int) -> None:
        """Closes and forgets a runner that has died."""
        if not runner.ready and not runner.retiring:
            how_it_ended = posix.describe_exit(exit_code)
            self.note_start_failure(
                f"importing {self._config.target} ended its process, which {how_it_ended}"
            )
        runner.process.close()
        self.runners.remove(runner)


def _comparable(manifest: Manifest) -> list[TaskSpec]:
    """Its tasks without the values of defaults, since one such as `time.time()` differs in every runner."""
    return [
        task._replace(
            parameters=[(name, kind, bool(default)) for name, kind, default in task.parameters],
            gates=[limit._replace(default=None) for limit in task.gates],
        )
        for task in manifest.tasks
    ]
