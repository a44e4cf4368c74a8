"""Failures group by cause, and a group's count, list and actions cover the same jobs."""

from onward.model.failure import ErrorInfo, describe_error
from onward.store.queries import causes
from tests.support.waiting import wait_until


def charge(text):
    raise ValueError(text)


def refund(text):
    raise ValueError(text)


def fail(driver, raiser, text, job=None):
    job = job or driver.work.enqueue()
    try:
        raiser(text)
    except ValueError as error:
        driver.skip(1)
        driver.end(*driver.claim(), error=describe_error(error))
    return job.id


def test_status_codes_and_missing_keys_tell_causes_apart(driver, board):
    errors = [
        *(ErrorInfo("HTTPError", f"HTTP {code} from https://pay.example/7") for code in (503, 402)),
        *(ErrorInfo("KeyError", repr(key)) for key in ("email", "postcode")),
    ]
    for error in errors * 2:
        driver.work.enqueue()
        driver.end(*driver.claim(), error=error)
    assert [group["jobs"] for group in board.read("failures")["groups"]] == [2] * 4


def test_a_groups_count_list_and_actions_agree(driver, board, monkeypatch):
    delayed = driver.work.using(delay=3600).enqueue()
    expected = [
        [fail(driver, charge, f"customer {number} not found") for number in range(3)],
        [fail(driver, charge, f"invoice {number} not found") for number in range(4)],
        [fail(driver, refund, f"invoice {number} not found") for number in range(2)],
        [fail(driver, charge, 'the body was "é"\n' + "x " * size) for size in (200, 5000)],
    ]
    driver.skip(3600)
    expected.append([fail(driver, charge, "HTTP 503", delayed)])

    groups = board.read("failures")["groups"]
    assert [(group["jobs"], group["place"].rpartition(" ")[2]) for group in groups] == [
        (1, "charge"), (2, "charge"), (2, "refund"), (4, "charge"), (3, "charge")
    ]  # fmt: skip
    assert groups[0]["message"] == "HTTP 503"
    monkeypatch.setattr(causes, "WINDOW", 5)
    monkeypatch.setattr(causes, "_BATCH_SIZE", 5)
    for group, ids in zip(groups, reversed(expected), strict=True):
        assert board.found(state="failed", cause=group["cause"], limit=2) == ids[::-1]
        assert board.read("plans/retry", cause=group["cause"])["jobs"] == group["jobs"]

    assert "2+" in board.get("/").page.words
    wait_until(lambda: board.read("failures")["complete"])
    first = board.read("failures", limit=3)
    assert first["groups"] + board.read("failures", before=first["next"])["groups"] == groups
    assert board.post("bulk/delete", state="failed", cause=groups[0]["cause"]).json["done"] == 1
    assert groups[0]["cause"] not in board.get("/failures").text
