"""The Django and FastAPI shops, under real servers."""

import contextlib
import json
import shutil
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import pytest

from onward import App
from tests.support.django_sites import django_database
from tests.support.servers import free_port
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
GUNICORN = ["-m", "gunicorn", "--preload", "--workers", "2", "--no-control-socket", "--bind"]
each_server = pytest.mark.parametrize(
    ("url", "server"), [("sqlite", "own"), ("sqlite", "gunicorn"), ("postgres", "gunicorn")], indirect=["url"]
)


class Shop:
    def __init__(self, project, example):
        shutil.copytree(EXAMPLES / example, project.folder, dirs_exist_ok=True, ignore=lambda *_: ["shop.db"])
        self.project, self.port, self.as_json = project, free_port(), example == "fastapi_shop"
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"sqlite:///{project.folder / 'shop.db'}"
        self.env = {"STAFF_TOKEN": "staff", "PGDATABASE": None, "DATABASE_URL": None}
        if project.url.startswith("postgres"):
            self.url, database = project.url, django_database(project.url)
            self.env |= {f"PG{name}": database[name] for name in ("HOST", "PORT", "USER", "PASSWORD")}
            self.env |= {"PGDATABASE": database["NAME"], "DATABASE_URL": self.url}

    def start(self, *words):
        return self.project.start(sys.executable, *words, env=self.env)

    def ask(self, path, fields=None, **headers):
        body = fields and (json.dumps if self.as_json else urlencode)(fields).encode()
        headers |= {"Content-Type": "application/json"} if self.as_json else {}
        request = urllib.request.Request(f"http://{self.address}{path}", body, headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=60
            ) as reply:
                return reply.status, json.load(reply)
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.close()

    def is_up(self):
        with contextlib.suppress(urllib.error.URLError):
            return self.ask("/orders/0")[0] == 404

    def sell(self):
        """Twelve customers at once, who have six coupons between them. Returns the jobs' ids."""
        wait_until(self.is_up, 90)
        with ThreadPoolExecutor(6) as customers:
            forms = [{"item": "lamp", "coupon": f"C{n // 2}"} for n in range(12)]
            replies = list(customers.map(lambda form: self.ask("/orders", form), forms))
        assert sorted(status for status, _ in replies) == [201] * 6 + [409] * 6
        placed = [reply for status, reply in replies if status == 201]
        with contextlib.closing(App(self.url)) as app:
            assert {job.id for job in app.jobs()} == {reply["job"] for reply in placed}
            for reply in placed:
                invoice = app.job(reply["job"]).result(90)
                assert self.ask(f"/orders/{reply['order']}") == (200, {"item": "lamp", "invoices": [invoice]})
        return [reply["job"] for reply in placed]


@each_server
def test_the_django_shop_invoices_each_order_once(project, server):
    shop = Shop(project, "django_shop")
    assert shop.start("manage.py", "migrate").wait() == 0
    worker = shop.start("manage.py", "onward", "worker", "--processes", "2")
    if server == "gunicorn":
        shop.start(*GUNICORN, shop.address, "shop.wsgi")
    else:
        shop.start("manage.py", "runserver", "--noreload", shop.address)
    shop.sell()
    assert worker.stop() == 0


@each_server
@pytest.mark.no_pooler("the shop's asyncpg engine prepares statements")
def test_the_fastapi_shop_has_its_own_worker_and_dashboard(project, server):
    shop = Shop(project, "fastapi_shop")
    assert shop.start("database.py").wait() == 0
    if server == "gunicorn":
        web = shop.start(*GUNICORN, shop.address, "-k", "uvicorn_worker.UvicornWorker", "main:api")
    else:
        web = shop.start("-m", "uvicorn", "--port", shop.port, "main:api")
    job = shop.sell()[0]
    assert shop.ask(f"/staff/api/jobs/{job}")[0] in (401, 403)
    assert shop.ask(f"/staff/api/jobs/{job}", Authorization="Bearer staff")[1]["state"] == "succeeded"
    web.stop()
    wait_until(lambda: not web.pids, what="the workers to end with the server")
    with contextlib.closing(App(shop.url)) as app:
        assert app.workers() == []
