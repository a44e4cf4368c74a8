"""How a supervisor shares its connections among its runners."""

import pytest

from onward.worker import protocol
from onward.worker.pool.connection_budget import REFUSAL_EXPIRES
from onward.worker.protocol import GrantConnection, ShareConnections, WantConnection


def ask(runners, number, for_user=False):
    runners.processes[number].say(WantConnection(for_user))
    runners.wait(0)


def granted(runners):
    return [len(process.received(GrantConnection)) for process in runners.processes]


@pytest.mark.parametrize(
    ("options", "server", "workers", "size"),
    [({}, 97, 1, 20), ({}, 97, 6, 8), ({}, 97, 20, 4), ({}, 10, 50, 4), ({"connections": 64}, 97, 20, 64)],
)
def test_the_budget_is_a_share_of_half_the_server(make_runners, options, server, workers, size):
    budget = make_runners(**options).pool.connections
    budget.resize(server, workers)
    assert budget.size == size


def test_one_permit_is_kept_from_transactions_and_a_dead_runners_come_back(make_runners, log):
    runners = make_runners(processes=4, connections=4)
    ask(runners, 0, for_user=True), ask(runners, 1, for_user=True), ask(runners, 2)
    assert granted(runners) == [1, 0, 1, 0]
    runners.wait(1), runners.wait(1)
    assert len([line for line in log.lines if "waiting for a database connection" in line]) == 1
    runners.first.code = -9
    runners.wait(), runners.wait()
    assert granted(runners) == [1, 1, 1, 0]


def test_a_runner_with_no_connection_goes_first_and_alone_makes_others_share(make_runners):
    runners = make_runners(processes=3, connections=4)
    ask(runners, 0), ask(runners, 1), ask(runners, 0)
    assert runners.processes[1].received(ShareConnections) == []
    ask(runners, 2)
    assert len(runners.processes[1].received(ShareConnections)) == 1
    runners.processes[1].say(protocol.ReturnConnections(False, 1))
    runners.wait(0)
    assert granted(runners) == [1, 1, 1]


def test_a_budget_that_shrinks_takes_connections_back(make_runners):
    runners = make_runners()
    runners.pool.connections.resize(97, 1)
    for _ in range(5):
        ask(runners, 0)
    assert (granted(runners), runners.first.received(ShareConnections)) == ([5], [])
    runners.pool.connections.resize(97, 20)
    runners.wait()
    assert runners.first.received(ShareConnections)


@pytest.mark.parametrize("ending", ["opened", "given up"])
def test_refusals_count_only_while_they_go_on_and_nobody_connects(make_runners, log, ending):
    runners = make_runners()
    for second in range(5):
        assert runners.pool.connections.refused_for(3.5) is None
        runners.first.say(protocol.ConnectionRefused("too many clients", has_none=True))
        runners.wait(1 if second else 0)
    assert runners.pool.connections.refused_for(3.5) == "too many clients"
    assert log.lines == ["outage: jobs are waiting for a database connection: too many clients"]
    if ending == "opened":
        runners.first.say(protocol.ConnectionOpened())
    runners.wait(0 if ending == "opened" else REFUSAL_EXPIRES)
    assert runners.pool.connections.refused_for(3.5) is None
