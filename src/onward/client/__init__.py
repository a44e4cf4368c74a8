"""What the public API is built on: options, signatures, enqueueing, listing and bulk actions."""
