"""One short file per paper. A method describes one update; its `Learner` holds all the state."""
