"""The rows of single jobs: inserting them, changing their state, and what they record."""
