"""Every URL works, or gets one clear message that holds no password."""

import secrets
import socket
import traceback
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict

from onward import App, ConfigurationError, DatabaseUnavailable
from onward.store.db.postgres.connect import _url_settings
from onward.store.db.url import parse_url
from tests.support import servers

PIECES = ["QZX", "8642", *"@/?#&=:%[] ,+'\"\\\n\0é\udc80", "%ff", "%41", "%00", "://"]


def refusal(url, kind=ConfigurationError):
    with pytest.raises(kind) as caught:
        App(url).counts()
    assert "\n" not in str(caught.value)
    assert "QZX" not in "".join(traceback.format_exception(caught.value.with_traceback(None))).upper()
    return str(caught.value)


@pytest.fixture
def address(direct_postgres_url):
    return direct_postgres_url.rpartition("@")[2]


def test_the_url_is_the_argument_then_the_environment_then_a_local_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert App().location.target == str(tmp_path / "onward.db")
    monkeypatch.setenv("ONWARD_URL", " SQLite:///env.db\r\n")
    assert App().location.target == str(tmp_path / "env.db")
    assert App("sqlite:////data/My Jobs.db").location.target == "/data/My Jobs.db"
    assert list(tmp_path.iterdir()) == []


def test_a_relative_file_stays_put_when_the_program_moves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = App("sqlite:///jobs.db")
    monkeypatch.chdir(tmp_path.parent)
    app.counts()
    assert (tmp_path / "jobs.db").exists()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "no known scheme"),
        ("jobs.db", "no known scheme"),
        ("host=db password=QZX", "no known scheme"),
        ("me:QZX@db://x", "no known scheme"),
        ("mysql://me:QZX@db/shop", "the scheme 'mysql'"),
        ("sqlite://jobs.db", "three slashes"),
        ("sqlite://me:QZX@db/shop", "three slashes"),
        ("sqlite:///", "file's path"),
        ("sqlite:///data/", "file's path"),
        ("sqlite:///:memory:", "Sandbox"),
        ("sqlite:///jobs.db?password=QZX", "no options"),
        ("postgresql://me:QZX", "numeric port"),
        ("postgresql://me:QZX/shop", "numeric port"),
        ("postgresql://me:QZX@[::1/shop", "host's name"),
        ("postgresql://me:12/QZX@db/shop", "%2F"),
        ("postgresql://me:12?QZX=1@db/shop", "%3F"),
        ("postgresql://me:QZX%ff@db/shop", "%25"),
        ("postgresql://db/shop?password=a&QZX", "%26"),
        ("postgresql://me:QZX@db/shop?notify=maybe", "on or off"),
    ],
)
def test_a_url_that_cannot_be_read_is_refused_before_anything_connects(url, cause):
    with pytest.raises(ConfigurationError):
        parse_url(url)
    assert cause in refusal(url)


def test_a_url_must_be_a_string(tmp_path):
    with pytest.raises(TypeError, match="must be a string"):
        App(tmp_path / "jobs.db")


def test_a_file_that_cannot_be_a_database_is_explained_and_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("not a database\n" * 100)
    assert "not a database" in refusal(f"sqlite:///{notes}")
    assert notes.read_text() == "not a database\n" * 100
    assert "is a folder" in refusal(f"sqlite:///{tmp_path}")
    assert "folder does not exist" in refusal(f"sqlite:///{tmp_path}/missing/jobs.db")


@settings(derandomize=True, max_examples=600, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=7).map("".join))
def test_no_password_shows_or_moves_the_host_whatever_it_holds(password):
    try:
        app = App(f"postgresql://me:{password}@db:5432/shop")
    except ConfigurationError as error:
        assert "QZX" not in str(error) and "8642" not in str(error)
        return
    assert repr(app) == "<App postgresql://me:***@db:5432/shop>"
    assert "QZX" not in repr(app.location) and parse_url(app.location.url) == app.location
    assert _url_settings(app.location).items() >= {"user": "me", "host": "db", "dbname": "shop"}.items()


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(codec="utf8", exclude_characters="\0"), min_size=1))
def test_any_escaped_password_reaches_the_driver(password):
    for form in ("postgresql://me:{}@db/shop", "postgresql://db/shop?password={}"):
        assert (
            conninfo_to_dict(parse_url(form.format(quote(password, safe=""))).target)["password"] == password
        )


@pytest.mark.parametrize("hosts", ["", "db", "a:1,b:2", "[::1]:5432", "%2Fvar%2Frun", "my_db.example.com"])
def test_every_form_of_host_is_read_as_libpq_reads_it(hosts):
    url = f"postgresql://me@{hosts}/shop?sslrootcert=/etc/ca.pem&user=me@corp"
    assert conninfo_to_dict(parse_url(url).target) == conninfo_to_dict(url)


def test_each_scheme_connects_and_a_password_may_be_typed_as_it_is(direct_postgres_url, address):
    role, password = f"role_{secrets.token_hex(4)}", "p@ss w:rd#[100%]&é"
    servers.sql(direct_postgres_url, f"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD '{password}'")
    for scheme in ("postgresql", "postgres", "PostgreSQL+psycopg"):
        assert App(f" {scheme}://{role}:{password}@{address}?SSLmode=prefer&Notify=OFF\n").jobs() == []


def test_what_the_server_or_driver_refuses_is_a_mistake_and_not_an_outage(direct_postgres_url, address):
    password = direct_postgres_url.rpartition("@")[0].rpartition(":")[2]
    causes = {
        f"postgresql://onward:QZX QZX@{address}": "authentication failed",
        f"postgresql://onward:failed@{address}": "authentication",
        f"postgresql://{address}?user=onward&password=QZX": "authentication failed",
        f"postgresql://{address}?password=a&QZX=1": "%26",
        f"{direct_postgres_url}_missing": "does not exist",
        f"{direct_postgres_url}?sslmod=require": "sslmod",
        f"{direct_postgres_url}?sslmode=surely": "sslmode",
        f"{direct_postgres_url}?sslmode=require": "SSL",
        f"{direct_postgres_url}?connect_timeout=soon": "connect_timeout",
        f"{direct_postgres_url}?options=-cnonsense=1": "nonsense",
    }
    for url, cause in causes.items():
        assert cause in (message := refusal(url)) and password not in message


def test_a_server_that_is_down_is_an_outage():
    with socket.socket() as requeued:
        requeued.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{requeued.getsockname()[1]}/shop"
        message = refusal(f"postgresql://me:QZX@{where}", DatabaseUnavailable)
    assert message.startswith(f"cannot connect to postgresql://me:***@{where}")
