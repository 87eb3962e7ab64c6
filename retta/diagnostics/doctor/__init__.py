"""`retta doctor`: is this machine fit for a sweep, and how long would the paper's tables take?"""
