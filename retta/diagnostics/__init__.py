"""`retta bench` and `retta doctor`: how fast this machine runs retta, and whether rightly."""
