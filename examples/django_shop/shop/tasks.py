"""The shop's one task, which writes in Django's own database."""

from onward import Context
from onward.contrib.django import app
from shop.models import Invoice


@app.task
def invoice(ctx: Context, order_id: int) -> int:
    """Writes exactly one invoice, however often the job is interrupted."""
    return ctx.transaction("invoice", lambda _: Invoice.objects.create(order_id=order_id).pk, on="default")
