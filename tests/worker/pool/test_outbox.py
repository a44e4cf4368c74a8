"""What waits for a commit, for how long, and in which order."""

from onward.model.records import Record
from onward.worker.pool.outbox import MAX_POST_DELAY, Outbox, send_replies
from onward.worker.protocol import WriteRecords, WriteReply
from tests.worker.fakes import make_claim


def record(name):
    return tuple(Record("step", name))


def test_posted_records_wait_from_the_first_and_anything_else_is_due_at_once(clock):
    outbox = Outbox(clock)
    assert outbox.due_at() is None
    outbox.post(make_claim("a"), [record("one")])
    due_at = clock.now() + MAX_POST_DELAY
    clock.advance(0.05)
    outbox.post(make_claim("a"), [record("two")])
    assert outbox.due_at() == due_at
    outbox.hand_back([make_claim("b")])
    assert outbox.due_at() == 0.0


def test_what_is_put_back_goes_ahead_of_what_came_since(clock):
    outbox = Outbox(clock)

    def add(name, request):
        outbox.write(None, make_claim("a"), [record(name)], request)
        outbox.hand_back([make_claim(name)])

    add("old", 1)
    taken = outbox.take_all()
    add("new", 2)
    outbox.put_back(*taken)
    batch, replies = outbox.take_all()
    assert [written.name for _, records in batch.writes for written in records] == ["old", "new"]
    assert [result.job_id for result in batch.attempt_results] == ["old", "new"]
    assert [reply.request for reply in replies] == [1, 2]


def test_only_successes_without_dependents_can_wait_behind_steps(clock):
    outbox = Outbox(clock)
    outbox.add_successes([(make_claim("a"), "null", 0.0, 1.0)])
    assert outbox.rest_can_wait
    outbox.add_successes([(make_claim("b", has_dependents=1), "null", 0.0, 1.0)])
    assert not outbox.rest_can_wait


def test_each_job_is_told_whether_its_own_claim_held(make_runners):
    runners = make_runners(threads=2)
    runners.run(make_claim("a"), make_claim("b"))
    runners.first.say(WriteRecords(0, [record("one")], request=10))
    runners.first.say(WriteRecords(1, [record("one")], request=11))
    runners.wait()
    _, replies = runners.pool.outbox.take_awaited_writes()
    send_replies(replies, {("a", 1), ("b", 2)})
    assert runners.first.received(WriteReply) == [WriteReply(10, True), WriteReply(11, False)]
