"""`onward enqueue` accepts what pydantic accepts as JSON."""

from datetime import UTC, datetime
from pathlib import Path

from tests.support.marks import only_sqlite


@only_sqlite
def test_strict_secret_and_lazy_types_are_fitted_with_and_without_the_code(project):
    jobs = project.write("""
        from collections.abc import Iterable
        from typing import Annotated
        from pydantic import AfterValidator, BaseModel, Field, SecretStr

        class Slot(BaseModel, strict=True):
            at: datetime
            size: tuple[int, int]

        class Batch(BaseModel):
            rows: dict[str, Iterable[int]]

        @app.task
        def fit(
            slot: Slot,
            pin: SecretStr,
            zip_code: Annotated[str, Field(max_length=5)],
            code: Annotated[str, AfterValidator(str.strip)] | None,
            folder: Path,
            ids: Iterable[int],
            batch: Batch,
        ):
            return slot.at, slot.size, pin.get_secret_value(), zip_code, code, folder, ids, batch.rows
    """)
    slot = '{"at": "2030-01-01T00:00:00Z", "size": [1, 2]}'
    words = ["enqueue", "fit", slot, "123456", "90210", "42", "2030", "[1,2]", '{"rows": {"a": [3]}}']
    project.drain()
    ids = [project.cli(*words, *app, check=True).stdout.strip() for app in ([], ["--app", "jobs:app"])]
    refused = project.cli(*words[:-2], '[1,"x"]', words[-1], "--app", "jobs:app")
    assert (refused.returncode != 0, "ids.1" in refused.stderr) == (True, True)
    project.drain()
    at = datetime(2030, 1, 1, tzinfo=UTC)
    expected = at, (1, 2), "123456", "90210", "42", Path("2030"), [1, 2], {"a": [3]}
    assert [jobs.app.job(job_id).result(0) for job_id in ids] == [expected] * 2
