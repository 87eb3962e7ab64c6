"""Files, processes and the machine. Nothing here knows about adaptation."""

import time

IMPORTED_AT = time.time()  # before any method is, since each rests on this package
