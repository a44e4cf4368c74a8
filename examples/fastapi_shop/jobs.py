"""The shop's one task, which writes through the shop's SQLAlchemy engine."""

from database import URL, Invoice, engine
from sqlalchemy import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from onward import App, Context

app = App(URL)


@app.task
async def invoice(ctx: Context, order_id: int) -> int:
    """Writes exactly one invoice, however often the job is interrupted."""

    async def write(connection: AsyncConnection) -> int:
        written = await connection.execute(insert(Invoice).values(order_id=order_id).returning(Invoice.id))
        return written.scalar_one()

    return await ctx.atransaction("invoice", write, on=engine)
