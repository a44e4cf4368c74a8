"""What `@app.task` is built on: a function's signature, and the registry of an app's tasks."""
