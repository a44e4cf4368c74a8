"""The two ways to write a job's records."""

import pytest

from onward.model.records import Record
from onward.store.jobs import records


@pytest.mark.parametrize("write", [records.write, records.write_simple])
def test_a_write_keeps_every_field_and_is_fenced(driver, write):
    driver.work.enqueue()
    (claim,) = driver.claim()
    kept, late = Record("step", "kept", "done", "1", "plain", 3, 4.5, "detail"), Record("step", "late")
    writes = [(claim.fence, [kept]), (claim.fence._replace(token=claim.token - 1), [late])]
    assert records.are_simple(writes)
    assert driver.database.write(lambda tx: write(tx, writes)) == {(claim.id, claim.token)}
    assert driver.database.read(lambda tx: records.for_rerun(tx, [claim.id])) == {claim.id: [kept]}
