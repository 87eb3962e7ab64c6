"""`python -m retta`."""

from retta.cli import main

if __name__ == "__main__":
    main()
