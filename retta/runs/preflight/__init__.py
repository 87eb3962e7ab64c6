"""What is checked and estimated before any job starts."""
