"""Each line that ends in `# wrong` must be reported, and no other. Nothing here runs."""

from typing import Any

from onward import App, Context, Job, chain, group

app = App()


@app.task
def load(ctx: Context, order_id: int) -> bytes:
    return ctx.step("load", lambda: "text")  # wrong


@app.task(timeout=5)
async def mail(ctx: Context, text: str) -> int:
    return await ctx.ajoin(await ctx.aspawn("load", load.bind(1)))  # wrong


@app.task
def takes_object(value: object, times: int) -> None: ...


@app.task
def takes_any(value: Any, times: int) -> None: ...


@app.task
def total(values: list[int]) -> None: ...


def arguments() -> None:
    load.enqueue("42")  # wrong
    load.enqueue()  # wrong
    load.enqueue(42, delay=5)  # wrong
    load.using(delay=5).enqueue(b"")  # wrong
    load.using(dealy=5)  # wrong
    mail.bind(1)  # wrong
    takes_object.enqueue(2)  # wrong
    takes_object.enqueue("value", "2")  # wrong
    takes_any.enqueue(2)  # wrong
    takes_any.enqueue("value", "2")  # wrong
    app.task(retry=3)  # wrong


def outputs() -> None:
    mail.bind(load.bind(1).output)  # wrong
    load.bind(chain(mail.bind(""), load.bind(1)).output)  # wrong
    total.bind(group(load.bind(1)).output)  # wrong
    mail.bind(group(mail.bind(""), load.bind(1)).output)  # wrong
    total.bind(group(mail.bind(""), allow_failures=True).output)  # wrong
    chain(load, mail.bind(""))  # wrong


async def results() -> list[object]:
    text: str = load.enqueue(1).result()  # wrong
    job: Job[str] = mail.enqueue("")  # wrong
    awaited: str = await (await mail.aenqueue("")).aresult()  # wrong
    await mail.aenqueue(1)  # wrong
    await job.asignal(1)  # wrong
    load(1)  # wrong
    return [text, job, awaited]
