"""When a supervisor commits and claims, and how it does so."""
