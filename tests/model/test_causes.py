"""Which error messages have the same cause."""

import itertools

import pytest

from onward.model.causes import message_pattern

# The messages in one list have one cause, and no two lists share it.
CAUSES = {
    "HTTPError": [
        ["HTTP 503 from https://a.example/x/17", "HTTP 503 from https://b.example/y?id=9"],
        ["HTTP 402 from https://a.example/x/17"],
        [
            "404 Client Error: Not Found for url: https://a.example/u/404",
            "404 Client Error: Not Found for url: http://b/1",
        ],
        ["429 Client Error: Not Found for url: https://a.example/u/404"],
        ["order 503 got status_code=500", "order 17 got status_code=500"],
        ["order 503 got status_code=502"],
        ["https://acme.example/hooks answered 503", "https://globex.example/hooks answered 503"],
        ["https://acme.example/hooks answered 401"],
        ['{"error": "card_declined", "charge": "ch_91x"}', '{"error": "card_declined", "charge": "ch_77y"}'],
        ['{"error": "rate_limited", "charge": "ch_91x"}'],
        *(
            [form.format(status, order) for order in (17, 404)]
            for status in (402, 503, 522)
            for form in (
                '{{"status":{},"order":{}}}',
                "{{'code': {}, 'zip_code': {}}}",
                '{{"statusCode": {}, "order": {}}}',
                "StatusCode={} for order {}",
                "status:{} for order {}",
                "status was {} for order {}",
                "HTTP{} for order {}",
                "{} Server Error: for order {}",
            )
        ),
    ],
    "KeyError": [
        ["'email'"],
        ["'postcode'"],
        ["'address1'"],
        ["'address2'"],
        ["'s3_bucket'"],
        ["'AUTH0_DOMAIN'"],
        ["17", "404", "'user_42'", "'ann@a.example'"],
    ],
    "AttributeError": [
        ["'NoneType' object has no attribute 'email'"],
        ["'NoneType' object has no attribute 'name'"],
    ],
    "OSError": [
        ["[Errno 2] No such file: '/tmp/a/b.csv'", "[Errno 2] No such file: '/srv/c.txt'"],
        ["[Errno 13] No such file: '/tmp/a/b.csv'"],
        [
            "can't reach 10.0.0.1:5432",
            "can't reach db.internal:5433",
            "can't reach 10.2.3.4",
            "can't reach fe80::1",
        ],
        ["exit status 1"],
        ["exit status 137"],
    ],
    "ValueError": [
        [
            f"customer {n} not found"
            for n in (7, 404, 503, "cus_NffrFeUfNV", "019b7c1e-5a40-7c11-9f3a-2dead23b7c46")
        ],
        ["invoice 7 not found", "invoice INV-2030-17 not found", "invoice #4 not found"],
        ["no mailbox 'ann' here", "no mailbox 'bob' here", "no mailbox cy@example.com here"],
        ["got 500 rows, and 1 item in 20 ms", "got 12 rows, and 1,200 items in 1.5 s"],
        ["$12.50 is over the limit of 10", "$1,400 is over the limit of -3"],
        ["NOT NULL constraint failed: users.id"],
        ["NOT NULL constraint failed: orders.id"],
        ["missing field 'email'"],
        ["missing field 'postcode'"],
        ["bad ids [1, 2, 3] at 2030-01-31 09:00:00", "bad ids [9] at 2031-02-01 10:11:12"],
        ["zip code 90210 is unknown", "zip code 10001 is unknown"],
    ],
}


@pytest.mark.parametrize("error_type", CAUSES)
def test_messages_differ_by_what_went_wrong_and_not_by_whom_it_hit(error_type):
    patterns = [{message_pattern(error_type, text) for text in alike} for alike in CAUSES[error_type]]
    assert [each for each in patterns if len(each) > 1] == []
    assert [one for one, other in itertools.combinations(patterns, 2) if one == other] == []
