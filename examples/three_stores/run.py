"""Makes one change that all three stores take, and one that the search index refuses."""

from onward import JobFailed
from onward.demo.three_stores.jobs import app, change
from onward.demo.three_stores.stores import Product, read_all

if __name__ == "__main__":
    with app.worker():
        change(1, Product("Copper kettle", 3500)).result()
        print("Changed:", read_all(1))
        try:
            change(1, Product("A kettle with a title too long for the search index", 4900)).result()
        except JobFailed as failure:
            print(f"{failure.error}. Rolled back: {failure.rolled_back}")
            print(f"See the workflow with: onward show {failure.job_id}")
        print("Unchanged:", read_all(1))
