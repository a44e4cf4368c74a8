"""`onward demo`: real jobs, real failures and a real kill, against local stand-in services."""
