"""How jobs depend on each other: workflows, rollback, waits, joins and spawned descendants."""
