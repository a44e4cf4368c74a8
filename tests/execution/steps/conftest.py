from tests.support.sandboxes import app, box, log  # noqa: F401
