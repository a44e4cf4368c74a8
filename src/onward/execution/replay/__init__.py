"""What a rerun knows of earlier attempts, and how it repeats them in order."""
