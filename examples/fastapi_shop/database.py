"""The shop's own tables. Run this file to create them."""

import asyncio
import os

from sqlalchemy import ForeignKey, make_url
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

URL = os.environ.get("DATABASE_URL", "sqlite:///shop.db")

if URL.startswith("sqlite"):
    engine = create_async_engine(
        make_url(URL).set(drivername="sqlite+aiosqlite"), connect_args={"timeout": 30}
    )
else:
    engine = create_async_engine(make_url(URL).set(drivername="postgresql+asyncpg"))
Session = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    """The base class of the shop's tables."""


class Order(Base):
    """One item that a customer ordered."""

    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[str]


class UsedCoupon(Base):
    """A coupon that has been spent. Its primary key refuses a second use."""

    __tablename__ = "used_coupons"
    code: Mapped[str] = mapped_column(primary_key=True)


class Invoice(Base):
    """The invoice for an order, which a job writes."""

    __tablename__ = "invoices"
    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int] = mapped_column(ForeignKey(Order.id))


async def create_tables() -> None:
    """Creates the tables that do not exist yet."""
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    await engine.dispose()


if __name__ == "__main__":
    asyncio.run(create_tables())
