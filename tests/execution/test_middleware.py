from onward import App
from onward.testing import Sandbox


def test_a_sync_tasks_stop_iteration_passes_through_middleware_unchanged(tmp_path):
    app, seen = App(f"sqlite:///{tmp_path}/onward.db"), []

    @app.around
    def note_error():
        try:
            yield
        except Exception as error:
            seen.append(type(error))
            raise

    @app.task(retry=None)
    def take_first():
        next(iter([]))

    with Sandbox(app) as box:
        job = take_first.enqueue()
        box.run()
        assert job.info().error.type == "StopIteration"
    assert seen == [StopIteration]
