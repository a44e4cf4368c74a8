"""What an operator steers while workers run: `app.tenants`, `app.limits` and `app.breakers`."""
