"""The rules that the dashboard, the HTTP API and the command line share for what an operator does."""
