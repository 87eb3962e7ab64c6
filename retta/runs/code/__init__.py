"""Which code a result rests on, so that an edit is never answered from an old cell."""
