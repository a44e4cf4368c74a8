import json
import logging
import reprlib
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, SecretStr
from sqlalchemy import create_engine

from onward import App, Context, JobFailed, group
from onward.model.failure import describe_error, redact
from onward.model.records import Record
from onward.model.redaction import MAX_SECRETS, Redactor, text_forms
from onward.model.values import encode, encode_arguments
from onward.testing import Sandbox

HIDDEN = "[redacted]"


@dataclass
class Card:
    number: str


def whole(info):
    return repr(asdict(info))


def test_a_redacted_argument_reaches_the_task_and_nobody_else(project):
    jobs = project.write(r"""
        logging.basicConfig(level=logging.INFO, filename="own.log")

        @app.task(redact=["card", "code"], retry=Retry.fixed(0, retries=1))
        def pay(ctx: Context, order, card, *, code):
            note("got", [card, code])
            logging.info("charging %r with code %s for %s", card, code, order)
            ctx.save("seen", {"card": card})
            ctx.step(f"charge {card['number']}", lambda: f"paid by {card['number']}")
            try:
                raise KeyError(card["number"])
            except KeyError as error:
                logging.exception("no luck")
                raise ValueError(f"declined: {json.dumps(card)}") from error

        @app.task(redact="token")
        def echo(token):
            return {"token": token}
    """)
    card = {"number": "QZX-4242 é"}
    failed, echo = jobs.pay.enqueue("order-17", card, code="cvq"), jobs.echo.enqueue("QZX-token")
    output = project.drain().output
    assert project.notes("got") == [[card, "cvq"]] * 2 and echo.result(0) == {"token": "QZX-token"}
    info = App().job(failed.id).info()
    assert (info.args, info.kwargs) == (("order-17", HIDDEN), {"code": HIDDEN})
    assert "order-17" in info.logs[0].message and "KeyError" in info.logs[1].message
    with pytest.raises(JobFailed, match="declined") as caught:
        failed.result(0)
    commands = [("jobs", "--json"), ("show", failed.id)]
    seen = [project.cli(*command, check=True).stdout for command in commands]
    seen += [output, (project.folder / "own.log").read_text(), repr(caught.value), *map(whole, App().jobs())]
    assert [text for text in seen if "QZX" in text or "cvq" in text] == []


def test_it_holds_however_the_argument_was_passed_and_before_any_worker_has_run(driver, url):
    one = driver.app.task(name="one", redact="secret")(lambda shown, secret: None)
    many = driver.app.task(name="many", redact=["rest", "pin"])(lambda shown, *rest, **more: None)
    jobs = [one.enqueue(1, 2), one.enqueue(secret=2, shown=1), many.enqueue(1, 2, 3, pin=4, size=5)]
    infos = [App(url).job(job.id).info() for job in jobs]
    assert [(info.args, info.kwargs) for info in infos] == [
        ((1, HIDDEN), {}),
        ((), {"secret": HIDDEN, "shown": 1}),
        ((1, HIDDEN, HIDDEN), {"pin": HIDDEN, "size": 5}),
    ]


def test_redacting_later_hides_what_earlier_jobs_recorded(driver):
    job = driver.work.using(labels="for QZX-1").enqueue("QZX-1")
    (claim,) = driver.claim()
    line = Record("log", "1.0", value=json.dumps(["INFO", "shop", "saw QZX-1"]), until=driver.now)
    driver.record(claim, line, Record("metadata", "QZX-1", value='"QZX-1"'))
    driver.end(claim, message="bad QZX-1", delay=5)
    job.cancel("QZX-1 was stolen")
    assert "QZX" in whole(job.info())
    del driver.app.tasks["work"]
    driver.app.task(name="work", redact="value")(lambda value: None)
    driver.store_tasks()
    assert "QZX" not in whole(job.info())


def test_a_secret_that_is_another_jobs_output_is_hidden_too(url):
    app = App()
    fetch = app.task(name="fetch")(lambda: Card("QZX-1"))

    @app.task(redact="card")
    def pay(ctx: Context, card, shown):
        ctx.save("seen", card.number)
        return ctx.step(f"charge {card.number}", lambda: f"paid by {card.number}")

    with Sandbox(app, url):
        job = pay.bind(fetch.bind().output, 7).enqueue()
        assert job.result() == "paid by QZX-1"
        assert job.info().result == f"paid by {HIDDEN}" and "QZX" not in whole(job.info())


def test_a_group_shows_no_more_of_a_result_than_its_member_does(url):
    app = App()
    echo = app.task(name="echo", redact="token")(lambda token: ("got", token))
    plain = app.task(name="plain")(lambda word: word)
    with Sandbox(app, url):
        job = group(plain.bind("open"), echo.bind("QZX-1"), group(echo.bind("QZX-2"))).enqueue()
        assert job.result() == ["open", ("got", "QZX-1"), [("got", "QZX-2")]]
        assert job.info().result == ["open", ("got", HIDDEN), [("got", HIDDEN)]]
        assert "QZX" not in "".join(map(whole, app.jobs()))


def redactor(secret):
    return Redactor(encode_arguments((secret,), {}, ["secret"]), [("secret", 0)])


@pytest.mark.parametrize(
    "secret",
    [b"\xffkey", 987654, Decimal("12.50"), datetime(2030, 1, 2, tzinfo=UTC), 'quo"te\n', Card("4242")],
)
def test_a_secret_of_any_type_is_hidden_where_a_value_echoes_it(secret):
    assert HIDDEN in repr(redactor(secret).value(encode([secret], "result")))


def test_a_secret_string_stays_masked_and_is_looked_for():
    shown = redactor(SecretStr("QZX-1")).value(encode(["bad QZX-1", SecretStr("QZX-2")], "result"))
    assert "QZX" not in repr(shown) and shown[0] == f"bad {HIDDEN}"


def test_a_value_that_only_resembles_a_secret_is_shown_as_it_is():
    assert redactor(1234).value(encode((912345,), "result")) == (912345,)
    assert redact(text_forms([123]), "code=123, order 41235") == f"code={HIDDEN}, order 41235"


def test_with_too_many_secrets_to_look_for_all_text_is_hidden():
    many = redactor([f"card-{number}" for number in range(MAX_SECRETS + 10)])
    assert many.text("declined card-0") == many.value('"card-0"') == HIDDEN


class Loose(BaseModel, extra="allow"):
    _pin: str = ""


class Payment(BaseModel):
    card: str = Field(pattern="^x")
    amount: int


TOKEN = "".join(f"{n:x}Qz" for n in range(100, 180))
PAYER = {"card": "4242424242424242", "holder": "Ada Augusta Lovelace"}


def loose():
    model = Loose(iban="NO9386011117947")
    model._pin = "pin-8817"
    return model


@pytest.mark.parametrize(
    ("secret", "quote", "pieces"),
    [
        (loose(), lambda m: int(f"{m.iban} {m._pin}"), ["NO93", "8817"]),
        (PAYER, lambda p: Payment(**p), ["4242", "Lovelace"]),
        (PAYER, lambda p: int(p.pop("card") + "!"), ["4242"]),
        (TOKEN[:52], lambda t: Payment(card=t, amount=1), ["Qz"]),
        (TOKEN, int, ["Qz"]),
        (TOKEN, lambda t: int(reprlib.repr(t)), ["Qz"]),
        (TOKEN, lambda t: create_engine("sqlite://").connect().exec_driver_sql("nonsense ?", (t,)), ["Qz"]),
    ],
    ids=["extras", "pydantic dict", "taken out", "pydantic text", "int", "reprlib", "sqlalchemy"],
)
def test_no_piece_of_a_secret_is_left_by_the_library_that_quotes_it(secret, quote, pieces, caplog):
    app = App("sqlite:///unused.db")

    @app.task(redact=["value"], retry=None)
    def use(value):
        try:
            quote(value)
        except Exception as error:
            logging.getLogger("shop").error("%s", error)
            raise

    with Sandbox(app) as box:
        job = use.enqueue(secret)
        box.run()
        ((stored,),) = box.connect().execute("SELECT error FROM onward_jobs")
        info = job.info()
    messages = [
        json.loads(stored)[1],
        info.error.message,
        info.logs[0].message,
        caplog.records[0].getMessage(),
    ]
    assert all(HIDDEN in message for message in messages)
    assert [piece for piece in pieces for message in messages if piece in message] == []


def test_text_beside_an_ellipsis_stays_unless_it_is_part_of_a_secret():
    assert redact(["loading-key-1"], "still load, and lo... or ...y-1") == "still load, and lo... or ...y-1"


@pytest.mark.parametrize(
    "make_error",
    [
        lambda secret: ExceptionGroup(secret, [ValueError(secret), ExceptionGroup("b", [OSError(secret)])]),
        lambda secret: ValueError(ascii(secret)),
        lambda secret: ValueError(json.dumps(secret, ensure_ascii=False)),
        lambda secret: KeyError(f'"{secret}"'),
    ],
    ids=["indented", "ascii", "json", "among quotes"],
)
@pytest.mark.parametrize("secret", ["canary's\r\ncanary\n", 'canary "é" canary'])
def test_a_secret_is_hidden_where_python_has_indented_or_escaped_it(make_error, secret):
    try:
        raise make_error(secret)
    except Exception as error:
        shown = describe_error(error, text_forms([secret]))
    assert HIDDEN in shown.message and "canary" not in shown.message + shown.traceback
