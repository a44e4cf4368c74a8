"""Calls the app's code that is not a task: lifespans, middleware, listeners and custom retry policies."""
