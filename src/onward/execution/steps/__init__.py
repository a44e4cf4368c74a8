"""Steps, transactions, spawns and waits: the calls of a `Context` that are recorded."""
