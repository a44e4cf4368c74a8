"""The fuzz targets. Each is a module with a `TARGET`, which only its own process imports."""

TARGETS = {name: f"{__name__}.{name}" for name in ("cron", "rrule", "durations", "values")}
