"""The shop's API, with a worker in its lifespan and the dashboard at /staff."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import jobs
from database import Invoice, Order, Session, UsedCoupon, engine
from fastapi import Body, FastAPI, HTTPException, Request
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from onward import dashboard


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    """Runs a worker for as long as the API is up."""
    async with jobs.app.worker(processes=1):
        yield
    await engine.dispose()


def is_staff(request: Request) -> bool:
    """Stands for your own sign-in. Without $STAFF_TOKEN, nobody is let in."""
    token, sent = os.environ.get("STAFF_TOKEN"), request.headers.get("authorization", "")
    return bool(token) and secrets.compare_digest(sent.encode(), f"Bearer {token}".encode())


api = FastAPI(lifespan=lifespan)
api.mount("/staff", dashboard.create(jobs.app, authorize=is_staff))


@api.post("/orders", status_code=201)
async def place_order(
    item: Annotated[str, Body(max_length=100)], coupon: Annotated[str, Body(max_length=20)] = ""
) -> dict[str, int | str]:
    """Stores an order and enqueues its invoice, or does neither if the coupon has been used."""
    try:
        async with Session.begin() as session:
            session.add(order := Order(item=item))
            await session.flush()
            job = await jobs.invoice.using(connection=session).aenqueue(order.id)
            if coupon:
                session.add(UsedCoupon(code=coupon))
    except IntegrityError:  # The order is gone, and so is its job.
        raise HTTPException(409, "This coupon has been used.") from None
    return {"order": order.id, "job": job.id}


@api.get("/orders/{order_id}")
async def show_order(order_id: int) -> dict[str, str | list[int]]:
    """Returns an order with the ids of its invoices."""
    async with Session() as session:
        if (order := await session.get(Order, order_id)) is None:
            raise HTTPException(404)
        invoices = await session.scalars(select(Invoice.id).where(Invoice.order_id == order_id))
        return {"item": order.item, "invoices": list(invoices)}
