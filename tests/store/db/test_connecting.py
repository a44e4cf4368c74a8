"""Connection settings mean what they mean elsewhere, and a refusal is understood in any language."""

import contextlib
import socket
import struct
import threading

import pytest
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict

from onward import App, ConfigurationError, DatabaseUnavailable
from onward.store.db.postgres.connect import connect
from onward.store.db.url import parse_url


@contextlib.contextmanager
def refusing_server(code, message):
    """The port of a server that answers every login as a German PostgreSQL refuses one."""
    fields = f"SSCHWERWIEGEND\0VFATAL\0C{code}\0M{message}\0\0".encode()

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    client.recv(4096)
                    client.sendall(b"E" + struct.pack("!I", len(fields) + 4) + fields)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
        with contextlib.suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("code", "message", "error"),
    [
        ("28P01", "Passwort falsch", ConfigurationError),
        ("28000", "Anmeldung verboten", ConfigurationError),
        ("3D000", "keine solche Datenbank", ConfigurationError),
        ("42501", "kein Recht dafür", ConfigurationError),
        ("22023", "ungültiger Wert", ConfigurationError),
        ("53300", "zu viele Verbindungen", DatabaseUnavailable),
        ("57P03", "startet gerade", DatabaseUnavailable),
    ],
)
def test_a_refusal_is_judged_by_its_code(code, message, error):
    with refusing_server(code, message) as port, pytest.raises(error, match=message):
        App(f"postgresql://me@127.0.0.1:{port}/shop?sslmode=disable&gssencmode=disable").counts()


def test_the_url_comes_before_pg_variables_and_those_before_onwards_defaults(
    direct_postgres_url, monkeypatch
):
    def settings(options=""):
        with connect(parse_url(direct_postgres_url + options)) as connection:
            found = {option.keyword: option.val for option in connection.pgconn.info}
            return found[b"connect_timeout"], found[b"application_name"]

    assert settings() == (b"5", b"onward")
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "8"), monkeypatch.setenv("PGAPPNAME", "shop")
    assert settings() == (b"8", b"shop")
    assert settings("?connect_timeout=9&application_name=web") == (b"9", b"web")


@pytest.mark.parametrize(
    "query",
    [
        {"host": ("h1:5432", "h2.example:5433")},
        {"host": ("h1", "h2:5433")},
        {"host": ("h1", "h2")},
        {"host": ("h1:5433",)},
        {"host": "h1,h2", "port": "1,2"},
        {"host": "/cloud/project:region:db"},
        {"options": "-c search_path=public -c TimeZone=Etc/GMT+3", "application_name": "my shop"},
    ],
)
def test_a_url_means_what_it_means_to_sqlalchemy(query):
    url = sqlalchemy.URL.create("postgresql+psycopg", "me", "a b+c", database="shop", query=query)
    _, expected = sqlalchemy.create_engine(url).dialect.create_connect_args(url)
    location = parse_url(url.render_as_string(hide_password=False))
    found = conninfo_to_dict(location.target)
    for name in ("host", "port", "password", "options", "application_name"):
        assert found.get(name, "").strip(",") == str(expected.get(name) or "").strip(",")
    assert parse_url(location.url) == location


def test_with_libpqs_scheme_a_plus_is_a_space_only_beside_a_flag():
    url = "postgresql://db/shop?password=a+-b&options=-c+search_path%3Dx+-cTimeZone%3DEtc/GMT+3"
    found = conninfo_to_dict(parse_url(url).target)
    assert (found["password"], found["options"]) == ("a+-b", "-c search_path=x -cTimeZone=Etc/GMT+3")


def test_the_second_host_is_used_when_the_first_is_down(direct_postgres_url):
    login, _, address = direct_postgres_url.rpartition("@")
    host, _, database = address.partition("/")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"{login}@/{database}?host=127.0.0.1:{closed.getsockname()[1]}&host={host}"
        assert App(url).jobs() == []
