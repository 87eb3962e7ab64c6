"""Which inputs follow which: orders, schedules and batches."""
