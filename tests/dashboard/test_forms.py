"""The form, the API and the command line give a job the same values, with and without the task's code."""

import json

import pytest

from onward.dashboard import create
from onward.store.jobs import task_specs
from tests.cli.conftest import onward  # noqa: F401
from tests.dashboard.site import serving

TASKS = """
    import enum
    from datetime import date
    from typing import Annotated, Literal
    from pydantic import BaseModel, Field, field_validator

    class Size(enum.Enum):
        SMALL = "s"
        LARGE = "l"

    @dataclass
    class Line:
        price: Decimal
        count: int = 1

    class Loose(BaseModel):
        count: int

        @field_validator("count", mode="before")
        @classmethod
        def any_word(cls, value):
            return len(value)

    @app.task(redact="pin")
    def order(
        count: int = 1, day: date | None = None, price: Decimal = Decimal("9.90"),
        zip: str = "", note: str | None = None, size: Size = Size.SMALL, lines: list[Line] = (),
        few: Annotated[int, Field(lt=5)] = 0, loose: Loose = None,
        kind: Literal["1", "b"] = "b", anything=None, pin: str = "hush-1", api_token: str = "hush-2",
    ):
        return repr(locals())
"""
ACCEPTED = {
    "price": ("12.50", "Decimal('12.50')"),
    "zip": ("00712", "'00712'"),
    "note": ("90210", "'90210'"),
    "count": (" 7 ", "7"),
    "day": ("2030-02-28", "datetime.date(2030, 2, 28)"),
    "size": ("l", "<Size.LARGE: 'l'>"),
    "lines": ('[{"price": 0.10}]', "[Line(price=Decimal('0.10'), count=1)]"),
    "loose": ('{"count": "abc"}', "Loose(count=3)"),
    "kind": ("1", "'1'"),
    "anything": ("[1.50, true]", "[1.5, True]"),
    "pin": ("[draft] none", "'[draft] none'"),
}
REFUSED = [
    *(("count", text) for text in ("abc", "true", "1.5", "null")),
    *(("day", text) for text in ("2030-02-30", "0", '"86400"')),
    *(("lines", text) for text in ("[{}]", '[{"price": "x"}]', "7", "[1,")),
    ("size", "m"),
    ("few", "5"),
    ("price", "true"),
]


@pytest.fixture
def jobs(project):
    jobs = project.write(TASKS)
    jobs.app.database.write(lambda tx: task_specs.save(tx, jobs.app.tasks.specs()))
    return jobs


def test_every_way_in_gives_the_same_values(project, jobs, site, onward):  # noqa: F811
    fields = {f"arg.{name}": typed for name, (typed, _) in ACCEPTED.items()}
    with serving(create(jobs.app, authorize=lambda _: True)) as with_code:
        for each in (site, with_code):
            assert each.send_form("/jobs", task="jobs.order", **fields).status == 200
    assert onward("enqueue", "order", *(f"{name}={typed}" for name, (typed, _) in ACCEPTED.items())).code == 0
    exact = site.request(
        "POST", "/api/jobs", '{"task": "jobs.order", "kwargs": {"price": 12.50, "zip": 90210}}'
    )
    project.drain()

    by_api, *typed = [jobs.app.job(info.id).result(0) for info in jobs.app.jobs()]
    assert exact.status == 201 and "Decimal('12.50')" in by_api and "'zip': '90210'" in by_api
    assert len(typed) == 3 and len(set(typed)) == 1
    assert [name for name, (_, value) in ACCEPTED.items() if f"'{name}': {value}" not in typed[0]] == []


def test_a_wrong_value_is_refused_and_the_form_kept(project, jobs, site, onward):  # noqa: F811
    for name, typed in REFUSED:
        reply = site.send_form("/jobs", task="jobs.order", key="k", delay="10m", **{f"arg.{name}": typed})
        assert reply.status == 400, (name, typed)
        assert {"k", "10m"} <= set(reply.page.values("value"))
        assert typed in reply.page.values("value") or typed in reply.page.words
        assert [found["name"] for _, found in reply.page.tags if "aria-invalid" in found] == [f"arg.{name}"]
        refusal = onward("enqueue", "order", f"{name}={typed}")
        assert refusal.code == 1 and refusal.err.removeprefix("Error: ").strip()[1:] in reply.page.words
    assert site.request("POST", "/api/jobs", json.dumps({"task": "jobs.order", "args": [True]})).status == 400
    assert jobs.app.jobs() == []

    form = site.get("/enqueue", task="jobs.order")
    assert (
        "day date | None optional, by default None" in form.page.words
        and "by default 9.90" in form.page.words
    )
    assert "hush" not in form.text and "hush" not in str(project.sql("SELECT * FROM onward_tasks"))
    assert "</code>optional" not in form.text and "</code>required" not in form.text
