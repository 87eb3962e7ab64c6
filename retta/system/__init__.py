"""Files, processes and the machine. Nothing here knows about adaptation."""
