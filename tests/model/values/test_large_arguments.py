"""The key of a `per=` is found in large arguments without parsing them."""

import tracemalloc

import pytest

from onward.model.errors import UnreadableValue
from onward.model.values import argument_fingerprint, encode_arguments
from onward.model.values.fingerprints import MAX_KEY_BYTES

BLOB = [{"key": ['"],{', "\\", '\\"key":', [], {}]}] * 2000


@pytest.mark.parametrize("key", [7, None, 'a,"]\\', {"b": (1, 2), "a": {3}}, []])
def test_a_key_has_one_fingerprint_beside_small_and_large_arguments(key):
    def fingerprints(other):
        calls = [
            ((other, key), {}),
            ((other, key, other), {"more": other}),
            ((other,), {"key": key}),
            ((), {"a key": other, "key": key, "z": 1}),
            ((other,), {"keys": 1}),
            ((other,), {}),
        ]
        return [argument_fingerprint(encode_arguments(*call), "key", 1, "8") for call in calls]

    assert fingerprints(BLOB) == fingerprints(0) and len(set(fingerprints(BLOB))) == 2


def test_it_takes_little_memory():
    text = f"[[{'[],' * 30_000}0],7]"
    tracemalloc.start()
    try:
        argument_fingerprint(text, "key", 1, None)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * len(text)


def test_keys_past_the_limit_count_as_one():
    first, second = (f'"{letter * MAX_KEY_BYTES}"' for letter in "ab")
    output = '[{"$onward":"output","index":0}]'
    found = {
        argument_fingerprint(text, "key", 0, None, [second]) for text in (f"[{first}]", f"[{second}]", output)
    }
    assert len(found) == 1


@pytest.mark.parametrize("start", ['["', "[[", "["])
def test_corrupt_text_is_unreadable(start):
    with pytest.raises(UnreadableValue):
        argument_fingerprint(start + "x" * MAX_KEY_BYTES, "key", 1, None)
