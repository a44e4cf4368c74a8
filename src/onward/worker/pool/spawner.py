"""Starts a worker's runners, and learns from them what the app can do."""

import os
from typing import Protocol

from onward.model.task_spec import TaskSpec
from onward.model.worker_config import WorkerConfig
from onward.store.jobs.task_specs import by_stored_name
from onward.worker.clock import Clock
from onward.worker.log import WorkerLog
from onward.worker.platform import posix
from onward.worker.platform.runner_process import Launch, RunnerProcess
from onward.worker.pool.code_versions import CodeVersions
from onward.worker.pool.runner_handle import RunnerHandle
from onward.worker.pool.templates import Template, Templates
from onward.worker.protocol import LoadedSource, Manifest, Setup

RESPAWN_DELAY = 2.0  # after a runner failed to start
SLOW_START = 20.0


class StartProcess(Protocol):
    """Makes a `RunnerProcess` that the supervisor polls."""

    def __call__(self, launch: Launch = ..., /) -> RunnerProcess:
        """Starts a new interpreter, or has `launch` start the process."""


class Spawner:
    """Owns the list of runners, and the manifest of the newest code that one of them has loaded."""

    def __init__(
        self, config: WorkerConfig, log: WorkerLog, clock: Clock, start_process: StartProcess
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
        self.templates, self._preloads = Templates(), config.preload
        # The database that the supervisor serves. Later runners enqueue there even if a setting has changed.
        self._first_url: str | None = None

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
        self._spawn(min(ready + max(1, ready), self._config.processes) - len(self.runners))

    def grow_to_minimum(self) -> None:
        """Starts the runners that `--min-processes` lacks, once the first has shown that the app loads."""
        config = self._config
        if config.min_processes > 1 and self.manifest is not None and self._clock.now() >= self._spawn_at:
            missing = config.min_processes - sum(not runner.retiring for runner in self.runners)
            self._spawn(min(missing, config.processes - len(self.runners)))

    def _spawn(self, count: int) -> None:
        try:
            for _ in range(count):
                if (process := self._new_process()) is None:
                    return
                self.runners.append(runner := RunnerHandle(process, self._clock))
                runner.send(self._setup_for(process))
                if self._liveness_lock is not None:
                    process.share_descriptor(self._liveness_lock)
        except OSError as error:
            self.note_start_failure(f"a runner could not be started: {error.strerror}")

    def _new_process(self) -> RunnerProcess | None:
        """Starts a runner's process. With `--preload` there is none until a template has loaded the app."""
        if not self._preloads:
            return self._start_process()
        if (template := self.templates.current) is None:
            process = self._start_process()
            setup = self._setup_for(process)._replace(is_template=True)
            template = self.templates.current = Template(process, setup, self._clock.now())
        if not template.is_ready:
            return None
        process = self._start_process(template.fork)
        template.runners[process.pid] = process
        return process

    def _setup_for(self, process: RunnerProcess) -> Setup:
        config = self._config
        return Setup(
            target=config.target,
            url=config.url or self._first_url,
            search_path=config.search_path,
            modules=config.modules,
            threads=config.threads,
            async_jobs=config.async_jobs,
            json_logs=config.json_logs,
            descriptors=tuple(process.descriptors),
        )

    def check_templates(self) -> None:
        """Handles what the template processes of `--preload` have said."""
        self.templates.receive()
        if (template := self.templates.current) is None or template.is_ready:
            return
        if template.failure is not None:
            self.note_start_failure(template.failure)
        elif template.obstacle is not None:
            self._preloads = False
            self._log.write(
                "warning",
                f"cannot preload {self._config.target}, so each runner imports it: {template.obstacle}. "
                "Runners cannot share that. Move it to an @app.lifespan.",
            )
        else:
            self.warn_if_slow_to_start(template.started_at)
            return
        self.templates.discard_current()

    def mark_outdated(self, runner: RunnerHandle) -> None:
        """Notes that a runner's code is not the newest, and so neither is that of its template."""
        runner.mark_outdated()
        if self.templates.current is not None and runner.process.pid in self.templates.current.runners:
            self.templates.discard_current()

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
        self.start_failure, self._first_url = None, self._first_url or manifest.url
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

    def warn_if_slow_to_start(self, started_at: float) -> None:
        """Logs a warning if a runner is taking long to import the app."""
        if self._clock.now() - started_at > SLOW_START:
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
        self.templates.forget_runner(runner.process.pid)


def _comparable(manifest: Manifest) -> list[TaskSpec]:
    """Its tasks without the values of defaults, since one such as `time.time()` differs in every runner."""
    return [
        task._replace(
            parameters=[(name, kind, bool(default)) for name, kind, default in task.parameters],
            gates=[limit._replace(default=None) for limit in task.gates],
            breaker=task.breaker and task.breaker._replace(default=None),
            tenant=task.tenant and task.tenant._replace(default=None),
            parameter_types=None,
        )
        for task in manifest.tasks
    ]
