"""Starts a worker's runners, and learns from them what the app can do."""

import os
import select
import time

from onward.model.task_spec import TaskSpec
from onward.store.jobs.task_specs import by_stored_name
from onward.worker.config import WorkerConfig
from onward.worker.log import WorkerLog
from onward.worker.platform import posix
from onward.worker.pool.code_versions import CodeVersions
from onward.worker.pool.runner_handle import RunnerHandle
from onward.worker.protocol import LoadedSource, Manifest

RESPAWN_PAUSE = 2.0
SLOW_START = 20.0


class Spawner:
    def __init__(self, config: WorkerConfig, log: WorkerLog, poller: "select.poll") -> None:
        self._config, self._log, self._poller = config, log, poller
        self.children: list[RunnerHandle] = []
        self.manifest: Manifest | None = None
        self.broken: str | None = None  # why the last runner could not start
        self.known: dict[str, TaskSpec] = {}  # also the tasks that newer code has dropped
        self.spawn_at = 0.0
        self.versions = CodeVersions()
        self._manifest_spawned_at = 0.0  # of the runner that sent the manifest
        self._manifest_changes = 0  # `versions.changes` when it was adopted
        self._presence: int | None = None

    def may_grow(self) -> bool:
        return len(self.children) < self._config.processes

    def expects_another(self) -> bool:
        """Whether one more runner is on its way, or could be."""
        return self.broken is None and (self.may_grow() or not all(child.ready for child in self.children))

    def grow(self) -> None:
        """Each call may double the runners that are ready."""
        ready = sum(child.ready for child in self.children)
        wanted = min(ready + max(1, ready), self._config.processes) - len(self.children)
        for _ in range(wanted if time.monotonic() >= self.spawn_at else 0):
            try:
                self.children.append(child := RunnerHandle(self._config, self._poller))
            except OSError as error:
                self.could_not_start(f"a runner could not be started: {error.strerror}")
                return
            if self._presence is not None:
                child.share(self._presence)

    def share_presence(self, descriptor: int | None) -> None:
        """The runners hold the lock file too, so that it is free only once all the worker's code is dead."""
        self._presence = descriptor
        if descriptor is not None:
            for child in self.children:
                child.share(descriptor)

    def could_not_start(self, why: str) -> None:
        if why != self.broken and (self.manifest is not None or self._config.reload):
            self._log.say("error", why + "; waiting for a change" * self._config.reload)
        self.broken, self.spawn_at = why, time.monotonic() + RESPAWN_PAUSE

    def note_sources(self, child: RunnerHandle, sources: list[LoadedSource]) -> list[RunnerHandle]:
        """Takes in what a runner has loaded. Returns the runners that this shows to have older code."""
        checksums = {path: checksum for path, checksum, _ in sources}
        child.sources |= checksums
        self.versions.record(sources)
        outdated = {
            other: path
            for other in self.children
            if not other.outdated and (path := self.versions.first_outdated(other.sources, checksums))
        }
        if outdated:
            module = os.path.basename(next(iter(outdated.values())))
            self._report_retirement(f"the module {module} has changed", len(outdated))
        return list(outdated)

    def greet(self, child: RunnerHandle, manifest: Manifest) -> list[RunnerHandle]:
        """Adopts the manifest of a runner that has become ready, if its code is new.

        Returns the runners that must retire, as their tasks are not those of the newest manifest. Tasks can
        differ with no change to any module, where a setting or a data file declares them.
        """
        child.ready, child.idle_since, self.broken = True, time.monotonic(), None
        if child.retiring:
            return []
        has_new_code = self.versions.changes != self._manifest_changes
        has_other_tasks = self.manifest is None or manifest.tasks != self.manifest.tasks
        if has_other_tasks and not has_new_code and child.spawned_at < self._manifest_spawned_at:
            outdated = [child]
        elif has_other_tasks or has_new_code or self._config.reload:
            self.manifest = manifest
            self._manifest_spawned_at, self._manifest_changes = child.spawned_at, self.versions.changes
            self.known |= by_stored_name(manifest.tasks)
            others = [other for other in self.children if other is not child and other.ready]
            outdated = [other for other in others if has_other_tasks and not other.outdated]
        else:
            outdated = []
        if outdated:
            self._report_retirement("the app's tasks have changed", len(outdated))
        return outdated

    def _report_retirement(self, why: str, count: int) -> None:
        runners = "1 runner" if count == 1 else f"{count} runners"
        self._log.say("retiring", f"{runners} with older code, once running jobs have finished: {why}")

    def mind_start(self, child: RunnerHandle, now: float) -> None:
        if now - child.idle_since > SLOW_START:
            self._log.once(
                "warning", f"{self._config.target} has not loaded after {SLOW_START:g} s; still waiting"
            )

    def remove(self, child: RunnerHandle) -> None:
        if not child.ready and not child.retiring:
            fate = posix.describe_exit(child.process.returncode)
            self.could_not_start(f"importing {self._config.target} ended its process, which {fate}")
        child.close()
        self.children.remove(child)
