"""A change to a product reaches all three stores, or none."""

from onward import App, Call, Job, Retry, group
from onward.demo.three_stores.stores import STORES, Product, Refused

app = App()


@app.task(name="stores.read", timeout=30)
def read(number: int) -> Product | None:
    """Returns the product as it is before the change, for the undos to put back."""
    return STORES["table"].get(number)


@app.task(name="stores.write", timeout=30, retry=Retry.linear(1, retries=3, stop_on=Refused))
def write(store: str, number: int, product: Product | None) -> None:
    """Sets the product in one store."""
    STORES[store].put(number, product)


@app.task(name="stores.restore", timeout=30)
def restore(store: str, number: int, before: Product | None) -> None:
    """Undoes `write` by putting the earlier product back.

    That is right whether or not the write took effect, which nobody knows if it was interrupted.
    """
    STORES[store].put(number, before)


def change(number: int, product: Product | None) -> Job[list[None]]:
    """Writes the table, then the index and the folder side by side. `None` removes the product."""
    before = read.bind(number)

    def write_to(store: str) -> Call[None]:
        return write.bind(store, number, product).undo(restore.bind(store, number, before.output))

    table = write_to("table").after(before)
    copies = group(write_to("folder"), write_to("index")).after(table)
    # The lock is held through any rollback, so an undo cannot wipe out the next change to this product.
    return copies.enqueue(lock=f"product:{number}")
