"""A supervisor's real parts around a clock that the test moves, and runners that are no processes."""

import sqlite3
from concurrent.futures import Future

from onward.model.claims import Claim
from onward.model.errors import OnwardError
from onward.model.task_spec import TaskSpec
from onward.model.worker_config import WorkerConfig
from onward.worker import protocol, wire
from onward.worker.platform.ticket_pipe import TicketPipe
from onward.worker.pool.pool import CHECK_INTERVAL, RunnerPool
from onward.worker.runner.tickets import Tickets
from onward.worker.supervisor.background import BackgroundCalls


class FakeClock:
    def __init__(self):
        self.time, self.suspended = 1000.0, 0.0

    def now(self):
        return self.time

    def lease_time(self):
        return self.time + self.suspended

    def advance(self, seconds):
        self.time += seconds


class FakeLog:
    """Keeps messages in `lines`, and what it is told of jobs in `jobs`."""

    def __init__(self):
        self.lines, self.jobs = [], []

    def write(self, label, text):
        self.lines.append(f"{label}: {text}")

    write_once = write

    def traceback(self, task, job_id, level, text):
        pass

    def still_running(self, claim):
        self.jobs.append((claim.id, "running"))

    def succeeded(self, successes):
        self.jobs += [(claim.id, "succeeded") for claim, *_ in successes]

    def transitions(self, *transitions):
        self.jobs += [(transition.job_id, transition.state) for transition in transitions]


class FakeProcess:
    """Stands for a `RunnerProcess`. Its ticket pipe and the encoding of its messages are real."""

    pid, descriptors = 0, ()

    def __init__(self):
        self.tickets = TicketPipe()
        self.runner_tickets = Tickets(self.tickets.reader)
        self._decoder, self._outgoing, self._messages = wire.MessageDecoder(), [], []
        self.disconnected = self.closed = self.dump_requested = False
        self.code, self.dump = None, ""

    # The runner's part, which the test plays.

    def received(self, message_type):
        return [message for message in self._messages if type(message) is message_type]

    def start(self, serial):
        assert self.runner_tickets.take(serial)

    def say(self, message):
        self._outgoing.append(message if isinstance(message, bytes) else wire.encode(message))

    # What the supervisor calls.

    def send(self, data):
        self._messages += self._decoder.feed(data)

    def flush(self):
        pass

    def fileno(self):
        return -1

    def receive(self, to_the_end=False):
        while self._outgoing:
            yield self._outgoing.pop(0)

    def expect_data(self):
        return False

    def disconnect(self):
        self.disconnected = True

    def exit_code(self):
        return self.code

    def descendants(self, groups):
        return {}

    def dump_stacks_and_exit(self):
        self.dump_requested = True

    def read_stack_dump(self):
        return self.dump

    def kill(self, groups):
        if self.code is None:
            self.code = -9

    def close(self):
        if not self.closed:
            self.closed = True
            self.tickets.close()


class FakeRunners:
    """A real `RunnerPool` whose runners are `FakeProcess`es. All are ready, and have loaded `tasks`."""

    def __init__(self, clock, log, tasks, lease=1e6, **options):
        self.clock, self.processes = clock, []
        self.manifest = protocol.Manifest("app", "sqlite:///unused", 3600.0, True, list(tasks), [])
        config = WorkerConfig("jobs:app", **{"processes": 1} | options)
        self.pool = RunnerPool(config, log, clock, self._start_process)
        self.pool.extend_lease(clock.lease_time() + lease)
        while sum(runner.ready for runner in self.pool.runners) < config.processes:
            self.pool.spawner.grow()
            for runner in self.pool.runners:
                if not runner.ready:
                    runner.process.say(protocol.RunnerReady(self.manifest.dump(), [], "attempt.py"))
            self.pool.tick()
        self.first = self.processes[0]

    def _start_process(self):
        self.processes.append(FakeProcess())
        return self.processes[-1]

    def give(self, *claims):
        self.pool.dispatcher.accept(list(claims))
        self.pool.dispatch()

    def run(self, *claims):
        """Gives the first runner its first jobs, and has it start them."""
        self.give(*claims)
        for serial in range(len(claims)):
            self.first.start(serial)
        self.wait()

    def wait(self, seconds=2 * CHECK_INTERVAL):
        self.clock.advance(seconds)
        self.pool.tick()

    def results(self):
        return {result.job_id: result for result in self.pool.outbox.batch.attempt_results}

    def causes(self):
        return {job_id: result.cause for job_id, result in self.results().items()}

    def close(self):
        for process in self.processes:
            process.close()


class DirectCalls:
    """Stands for `DatabaseCalls`, without its thread. The next writes raise the errors in `failures`."""

    is_local_file = True

    def __init__(self, database):
        self._database, self.read = database, database.read
        self.failures, self.writes = [], 0
        self.background, self.close = BackgroundCalls(), database.close

    def write(self, work, lock_timeout=None):
        self.writes += 1
        if self.failures:
            raise self.failures.pop(0)
        try:
            return self._database.write(work, lock_timeout=lock_timeout)
        except sqlite3.Error as error:
            raise OnwardError(str(error)) from error

    write_statement = write

    def read_in_background(self, work):
        future = Future()
        future.set_result(self._database.read(work, snapshot=True))
        return future

    def check_schema(self, tx):
        pass


def task_spec(name="work", **fields):
    return TaskSpec(name, [], False, "default", 0, {}, None, True, [], False, [], [])._replace(**fields)


def make_claim(job_id, task="work", **fields):
    return Claim(job_id, 1, 1, task, "default", 0, 0.0, "{}", None, 0, None, 0, 0)._replace(**fields)
