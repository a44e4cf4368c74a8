"""A worker's runners as a whole: handles their messages, gives them work, and cleans up when they die."""

from collections.abc import Callable, Iterable

from onward.model.claims import AttemptResult, Claim, Success
from onward.model.mismatches import KnownMismatches
from onward.model.records import COUNTS_RESET
from onward.model.states import Cause
from onward.model.stopped_attempts import STOP_TIMEOUT, step_stop_reason, step_timeout_record
from onward.model.worker_config import WorkerConfig
from onward.store.jobs.task_specs import by_stored_name
from onward.worker import protocol, wire
from onward.worker.clock import Clock
from onward.worker.log import WorkerLog
from onward.worker.platform import posix
from onward.worker.pool import interrupted_jobs
from onward.worker.pool.callback_dispatcher import CallbackDispatcher
from onward.worker.pool.callbacks import RetryPolicyCall
from onward.worker.pool.connection_budget import ConnectionBudget
from onward.worker.pool.dispatcher import Dispatcher
from onward.worker.pool.outbox import Outbox
from onward.worker.pool.runner_handle import RunnerHandle
from onward.worker.pool.spawner import Spawner, StartProcess
from onward.worker.pool.timeouts import TimeoutMonitor
from onward.worker.protocol import JobDone, LoadedSource, Manifest, Message

CHECK_INTERVAL = 0.02  # between checks of the runners' deadlines
IDLE_CHECK_INTERVAL = 1.0
QUIT_TIMEOUT = 5.0
CLAIM_LOST = "the job was given to another worker"
NO_TEMPORARY_FILE = "large results wait in memory, as no temporary file takes them ({}). Check TMPDIR"


class RunnerPool:
    """Runs claimed jobs in runners. It never uses the database: what must be stored goes into `outbox`."""

    def __init__(
        self, config: WorkerConfig, log: WorkerLog, clock: Clock, start_process: StartProcess
    ) -> None:
        self._config, self._log, self._clock = config, log, clock
        self.spawner = Spawner(config, log, clock, start_process)
        self.runners = self.spawner.runners
        self.outbox = Outbox(clock)
        self.dispatcher = Dispatcher(config, self.runners, clock)
        self.callbacks = CallbackDispatcher(self.spawner, self.outbox, log, clock)
        self._timeouts = TimeoutMonitor(self.spawner.known_tasks, self.dispatcher, log, clock)
        self.connections = ConnectionBudget(config.connections, log, clock)
        self.mismatches = KnownMismatches()
        self._capacity_freed = self._closing = False
        self._lease_end = self._check_at = 0.0

    def tick(self, ready: set[int] | None = None) -> None:
        """Handles the runners' messages, and acts on every deadline. It never waits.

        `ready` is the descriptors that polling found ready. Without it, every runner's socket is tried.
        """
        for runner in self.runners:
            if ready is None or runner.process.fileno() in ready:
                runner.process.flush()
                self._handle_messages(runner, runner.receive())
        if self._config.preload:
            self.spawner.check_templates()
        if (now := self._clock.now()) >= self._check_at:
            self._check_at = now + CHECK_INTERVAL
            for runner in list(self.runners):
                self._check_runner(runner)
            if not self._closing:
                self.spawner.grow_to_minimum()
            self.connections.check()
            if (error := self.outbox.overflow.spool.error) is not None:
                self._log.write_once("warning", NO_TEMPORARY_FILE.format(error))
            posix.reap_orphans(runner.process.pid for runner in self.runners)
        self.dispatch()

    def time_until_due(self) -> float:
        """Returns how long `tick` can wait, unless a runner sends a message."""
        all_idle = all(runner.idle and runner.usable for runner in self.runners)
        if all_idle and not (self.dispatcher.backlog or self._closing):
            return IDLE_CHECK_INTERVAL
        return self._check_at - self._clock.now()

    def dispatch(self) -> None:
        """Gives waiting callbacks and jobs to runners, and starts more runners if they are needed."""
        dispatcher = self.dispatcher
        if self.callbacks.waiting:
            self.callbacks.dispatch()
        dispatcher.is_paused = self.outbox.is_backed_up
        if dispatcher.is_paused:  # each prefetched job could add another large result
            for runner in self.runners:
                dispatcher.recall(runner)
        if self._closing or dispatcher.is_paused:
            self.outbox.hand_back(dispatcher.take_backlog())
            return
        if dispatcher.backlog and self._has_lease():
            dispatcher.dispatch(self._lease_end)
        if dispatcher.backlog:
            if dispatcher.wants_more_runners(()):
                self.spawner.grow()
            self.outbox.hand_back(dispatcher.take_overdue())
        elif not any(runner.usable or not runner.ready for runner in self.runners):
            self.spawner.grow()

    def take_capacity_freed(self) -> bool:
        """Returns whether room for more jobs may have opened since the last call."""
        freed, self._capacity_freed = self._capacity_freed, False
        return freed

    def extend_lease(self, lease_end: float) -> None:
        """Lets runners start jobs and steps until `lease_end`, by the lease clock."""
        self._lease_end = lease_end
        for runner in self.runners:
            if runner.jobs.claims:
                runner.send(protocol.ExtendLease(lease_end))

    def claims(self) -> list[Claim]:
        """Returns every claim that has no result yet, whether or not its job has started."""
        return [
            *self.dispatcher.backlog,
            *(call.claim for call in self.callbacks.unfinished() if isinstance(call, RetryPolicyCall)),
            *(claim for runner in self.runners for claim in runner.jobs.claims.values()),
        ]

    def is_busy(self) -> bool:
        """Whether anything is running, waiting to run, or waiting to be stored."""
        if self.outbox.due_at() is not None or self.callbacks.unfinished() or self.dispatcher.backlog:
            return True
        return bool(self.outbox.blocked.pieces) or not all(runner.idle for runner in self.runners)

    def stop_where(
        self, matches: Callable[[Claim], bool], cause: Cause, reason: str, timeout: float = STOP_TIMEOUT
    ) -> None:
        """Stops the jobs that match. Those that have not started are handed back to the database instead."""
        for runner in self.runners:
            if any(map(matches, runner.jobs.claims.values())):
                self.dispatcher.recall(runner)
                for serial in [serial for serial, claim in runner.jobs.claims.items() if matches(claim)]:
                    self._timeouts.stop(runner, serial, cause, reason, timeout)
        self.outbox.hand_back(self.dispatcher.take_backlog(matches))

    def stop_taking_jobs(self) -> None:
        """Hands back every job that has not started, and any that is claimed from now on."""
        self._closing = True
        for runner in self.runners:
            self.dispatcher.recall(runner)
        self.outbox.hand_back(self.dispatcher.take_backlog())

    def retire_all(self) -> None:
        """Has every runner exit once its running jobs have ended."""
        self.spawner.templates.discard_current()
        self.spawner.cancel_respawn_delay()
        self._retire_outdated(self.runners)

    def _has_lease(self) -> bool:
        return self._lease_end > self._clock.lease_time()

    def _check_soon(self) -> None:
        self._check_at = 0.0

    def _retire_outdated(self, runners: Iterable[RunnerHandle]) -> None:
        for runner in runners:
            self.spawner.cancel_respawn_delay()
            self._check_soon()
            self.spawner.mark_outdated(runner)
            self.dispatcher.retire(runner)

    def _handle_messages(self, runner: RunnerHandle, messages: list[Message]) -> None:
        successes: list[Success] = []
        pop_claim = runner.jobs.pop
        for message in messages:
            if type(message) is JobDone:  # most jobs send nothing else, so these are handled in bulk
                serial, result, started, ended = message
                successes.append((pop_claim(serial), result, started, ended))
            else:
                self._handle_message(runner, message)
        if runner.process.disconnected:
            self._check_soon()
        if successes:
            self.outbox.add_successes(successes)
            self.dispatcher.measure_all(successes)
            self._on_work_ended(runner)

    def _handle_message(self, runner: RunnerHandle, message: Message) -> None:
        if isinstance(message, protocol.JobReport):
            if message.serial in runner.jobs.claims:
                self._handle_job_report(runner, message)
            elif isinstance(message, protocol.WriteRecords):  # from a thread that has outlived its job
                runner.reply(message.request, stored=False)
        elif isinstance(message, protocol.CallbackReport):
            self.callbacks.handle_report(runner, message)
            if runner.callbacks.current is None:
                self._on_work_ended(runner)
        elif isinstance(message, protocol.ConnectionReport):
            self.connections.handle(runner, message)
        elif isinstance(message, protocol.FailureTraceback):
            self._log.traceback(*message)
        elif isinstance(message, protocol.RunnerReady):
            self._on_ready(runner, message)
        elif isinstance(message, protocol.SourcesLoaded):
            self._note_sources(runner, message.sources)
        elif isinstance(message, protocol.LoadFailed):
            self.dispatcher.retire(runner)
            self.spawner.note_start_failure(message.reason)

    def _note_sources(self, runner: RunnerHandle, sources: list[LoadedSource]) -> None:
        changes = self.spawner.versions.changes
        self._retire_outdated(self.spawner.note_sources(runner, sources))
        if self.spawner.versions.changes != changes:
            self.mismatches.clear()

    def _on_ready(self, runner: RunnerHandle, message: protocol.RunnerReady) -> None:
        manifest = Manifest.load(message.manifest)
        self._capacity_freed = True
        self._note_sources(runner, message.sources)
        runner.mark_ready(message.attempt_file)
        self._check_soon()
        self._retire_outdated(self.spawner.note_manifest(runner, manifest))
        if self.spawner.manifest is manifest:
            self.mismatches.clear()
            self.outbox.hand_back(self.dispatcher.take_backlog())
            self.dispatcher.set_tasks(by_stored_name(manifest.tasks))

    def _handle_job_report(self, runner: RunnerHandle, report: protocol.JobReport) -> None:
        serial = report.serial
        claim = runner.jobs.claims[serial]
        match report:
            case protocol.WriteRecords():
                runner.note_write(serial, report.request)
                self.outbox.write(runner, claim, report.records, report.request)
            case protocol.PostRecords():
                if COUNTS_RESET in report.records:
                    runner.jobs.reset_failures(serial)
                self.outbox.post(claim, report.records)
            case protocol.StepDeadline():
                runner.step_deadlines.note(report)
            case protocol.JobEnded():
                attempt_result = wire.unflatten_result(report.attempt_result)
                if attempt_result.started is not None and attempt_result.ended is not None:
                    self.dispatcher.measure(claim.task, attempt_result.ended - attempt_result.started)
                if not runner.outdated:
                    self.mismatches.note(claim, attempt_result)
                self._end_job(runner, serial, attempt_result)
            case protocol.JobStack():
                runner.termination.note_stack(serial, report.stack, report.blocked_by_other)
            case protocol.JobStuck():
                self._timeouts.stop(runner, serial, Cause.NEIGHBOUR, "it would not stop")
                runner.termination.note_stopped(serial, wire.unflatten_result(report.attempt_result))
            case protocol.JobStopped():
                self._on_job_stopped(runner, serial, report.is_clean)

    def _on_job_stopped(self, runner: RunnerHandle, serial: int, is_clean: bool) -> None:
        # A job that nobody asked to stop has found its claim lost. An earlier request keeps its own cause.
        self._timeouts.stop(runner, serial, Cause.SHUTDOWN, CLAIM_LOST)
        runner.termination.note_stopped(serial)
        self._check_soon()
        # If it left no task, thread or process behind, the runner's other jobs need not be killed with it.
        if is_clean and len(runner.jobs.claims) > 1 and not runner.termination.has_subprocesses():
            claim, request = runner.jobs.claims[serial], runner.termination.requests[serial]
            task = self.spawner.known_tasks[claim.task]
            self._end_job(runner, serial, interrupted_jobs.result_of_stopped(claim, request, task))

    def _end_job(self, runner: RunnerHandle, serial: int, result: AttemptResult | RetryPolicyCall) -> None:
        never_began = runner.jobs.awaits_start(serial)
        claim = runner.jobs.pop(serial)
        if never_began:  # whatever happened to its runner, none of its code has run
            self.outbox.hand_back([claim])
        elif isinstance(result, RetryPolicyCall):
            self.callbacks.add(result)
        else:
            self.outbox.add_result(result)
        self._on_work_ended(runner)

    def _on_work_ended(self, runner: RunnerHandle) -> None:
        self._capacity_freed = True
        runner.note_work_ended()
        megabytes = self._config.max_memory
        if (
            megabytes is not None
            and not runner.retiring
            and runner.process.resident_bytes() > megabytes * 2**20
        ):
            self.dispatcher.retire(runner)
        if runner.retiring and runner.idle:
            self._check_soon()

    def _check_runner(self, runner: RunnerHandle) -> None:
        if (exit_code := runner.process.exit_code()) is not None:
            self._reap(runner, exit_code)
            return
        if not runner.ready:
            self.spawner.warn_if_slow_to_start(runner.spawned_at)
        if runner.jobs.claims:
            self._timeouts.check(runner, self._has_lease())
            self._stop_overdue_steps(runner)
        if self.callbacks.enforce_timeouts(runner):
            self.dispatcher.retire(runner)
        if runner.process.disconnected:
            runner.termination.kill_after(STOP_TIMEOUT)
        unused = runner.idle and not runner.callbacks.deliveries
        if unused and runner.termination.kill_at is None and (runner.retiring or self._is_spare(runner)):
            runner.quit(QUIT_TIMEOUT if runner.ready else 0.0)
        runner.termination.escalate(runner.jobs.claims, has_callback=runner.callbacks.current is not None)

    def _stop_overdue_steps(self, runner: RunnerHandle) -> None:
        """Stops the jobs in which a step has run past its timeout, and tells their reruns which step."""
        already_stopping = set(runner.termination.requests)
        for serial, step, timeout, _ in runner.step_deadlines.take_overdue(runner.jobs.claims):
            if serial not in already_stopping:
                self.outbox.post(runner.jobs.claims[serial], [step_timeout_record(step, timeout)])
                self._timeouts.stop(runner, serial, Cause.STEP_TIMED_OUT, step_stop_reason(timeout))

    def _is_spare(self, runner: RunnerHandle) -> bool:
        if not runner.usable or self._clock.now() - runner.idle_since < self._config.idle_timeout:
            return False
        return runner not in [other for other in self.runners if other.usable][: self._config.min_processes]

    def _reap(self, runner: RunnerHandle, exit_code: int) -> None:
        """Ends the jobs and callbacks of a runner that has died, and removes it."""
        self._handle_messages(runner, runner.receive(to_the_end=True))
        crashed = runner.termination.is_crash
        runner.termination.kill()  # its jobs' subprocesses may still be alive
        self.dispatcher.recall(runner)
        results = interrupted_jobs.results_in_dead_runner(
            runner, exit_code, crashed, self.spawner.known_tasks
        )
        failure = f"was cut off: its process {posix.describe_exit(exit_code)}" if crashed else None
        self.callbacks.abort(runner, failure)
        for serial, result in results.items():
            self._end_job(runner, serial, result)
        self._capacity_freed = True
        runner.jobs.remove_waiting_list()
        self.connections.remove(runner)
        self.spawner.remove(runner, exit_code)
