"""The runner process, which imports the app and runs the jobs that its supervisor hands it."""
