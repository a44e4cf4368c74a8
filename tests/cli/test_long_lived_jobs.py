"""`onward send`, `stream`, `run-again` and `replay`, and what `show` says of them."""

import json

SOURCE = """
    @app.task
    def chat(ctx: Context):
        ctx.step("{step}", lambda: note("greeted"))
        ctx.progress(1, 2, "listening")
        ctx.emit(ctx.message("chat"))
"""


def test_a_job_is_checked_fed_read_and_run_again_from_the_command_line(project, onward):
    job = project.write(SOURCE.format(step="greet")).chat.enqueue()
    project.drain()
    assert onward("replay").refused("give --app")
    assert "Replayed 1 job. This code fits all" in onward("replay", "--app", "jobs:app").out
    assert "send" in onward("show", job.id).out.splitlines()[-1]
    assert onward("stream", job.id, "--timeout", "0.01s").refused("emitted nothing")

    file = project.folder / "histories.jsonl"
    assert onward("replay", "--app", "jobs:app", "--export", file, "--json").json == {"exported": 1}
    project.write(SOURCE.format(step="welcome"))
    changed = onward("replay", "--app", "jobs:app")
    assert changed.code == 1
    assert "would run in the job's past: step 'welcome'" in changed.out
    assert onward("replay", "--app", "jobs:app", "--from", file, "--json").json["diverging"] == 1
    assert onward("replay", "--app", "jobs:app", "--task", "jobs.other").code == 0
    assert len(project.notes("greeted")) == 1

    assert onward("send", job.id, "chat", "-5", "--key", "k", "--json").json["sent"] is True
    assert "Nothing was sent" in onward("send", job.id, "chat", "hello", "--key", "k").out
    onward("send", job.id, "chat", "left \x1b[31m over")
    project.drain()
    assert onward("send", job.id, "chat").refused("which is succeeded")
    assert json.loads(onward("stream", job.id, "--json").out)["value"] == -5
    copy = onward("run-again", job.id).out.strip()
    shown = onward("show", job.id).out
    assert all(text in shown for text in ("Unread messages", "left", "listening", "1 item", copy))
    assert "\x1b" not in shown
