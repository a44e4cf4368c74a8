from tests.support.by_hand import app, box, hands  # noqa: F401
