"""`python run.py ...` takes the same words as `retta ...`."""

from retta.cli import main

if __name__ == "__main__":
    main()
