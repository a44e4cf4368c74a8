"""What attempts write to `logging`, and what becomes of the records that jobs make."""
