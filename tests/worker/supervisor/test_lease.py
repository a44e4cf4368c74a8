"""When a worker's lease ends, and when it is renewed."""

from onward.worker.supervisor.lease import Lease


def test_the_lease_counts_from_before_the_heartbeat(clock):
    lease, requested_at = Lease(15, clock), clock.lease_time()
    clock.advance(4)
    lease.renew(requested_at)
    assert lease.remaining() == 11


def test_renewal_is_due_each_second_or_five_times_in_a_short_lease(clock):
    for length, interval in ((15, 1.0), (2.5, 0.5)):
        lease = Lease(length, clock)
        lease.renew(clock.lease_time())
        clock.advance(interval - 0.125)
        assert not lease.is_renewal_due()
        clock.advance(0.125)
        assert lease.is_renewal_due()


def test_the_lease_ends_while_the_machine_is_suspended(clock):
    lease = Lease(15, clock)
    lease.renew(clock.lease_time())
    clock.suspended += 16
    assert lease.remaining() < 0 and lease.is_renewal_due()


def test_missed_heartbeats_are_reported_as_a_gap(clock):
    lease = Lease(15, clock)
    lease.renew(clock.lease_time())
    clock.advance(3)
    assert not lease.renew(clock.lease_time())
    clock.advance(4)
    assert lease.renew(clock.lease_time())
