"""What a port from Celery leaves behind gets an error that says what to write instead."""

import pytest


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda app, task: task.delay(1), r"use \.enqueue"),
        (lambda app, task: task.using(countdown=5), "use delay="),
        (lambda app, task: app.task(bind=True)(task.fn), "ctx: Context"),
        (lambda app, task: app.task(time_limit=5)(task.fn), "use timeout="),
        (lambda app, task: app.task(timeout=0, name="other")(task.fn), "For no timeout, use None"),
    ],
)
def test_the_error_names_onwards_way(app, mistake, advice):
    with pytest.raises((AttributeError, TypeError, ValueError), match=advice):
        mistake(app, app.task(lambda n: n, name="t"))
