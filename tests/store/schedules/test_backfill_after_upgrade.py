"""A slot from before format 2 is missing only where the history proves it."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.formats.loading import open_shop

FIRST = datetime(2020, 1, 1, tzinfo=UTC)
DAILY = (
    '{"end": null, "skip": [], "start": null, '
    '"trigger": {"count": null, "kind": "every", "seconds": 86400.0, "tz": "UTC"}}'
)


def day(number):
    return FIRST + timedelta(days=number)


@pytest.mark.parametrize(("firings", "missing"), [(4, [-1, 0, 2, 3, 5]), (400, [3])], ids=["whole", "cut"])
def test_only_the_slots_that_are_proven_missing_run(project, firings, missing):
    shop = open_shop(1, project)
    ((schedule,),) = project.sql("SELECT id FROM onward_schedules WHERE name = 'stored'")
    project.sql(
        f"UPDATE onward_schedules SET timetable = '{DAILY}', anchor = {FIRST.timestamp()}, "
        f"next_at = {day(7).timestamp()}, firings = {firings} WHERE name = 'stored'"
    )
    project.sql("DELETE FROM onward_runs")
    for number, (slot, skipped) in enumerate([(1, "NULL"), (3, "'busy'"), (4, "NULL"), (6, "NULL")], 1):
        project.sql(
            "INSERT INTO onward_runs (schedule, number, slot, going, skipped) "
            f"VALUES ('{schedule}', {number}, {day(slot).timestamp()}, 0, {skipped})"
        )
    jobs = shop.app.schedules.backfill("stored", day(-1), day(6))
    assert [job.info().scheduled_for for job in jobs] == [day(number) for number in missing]
