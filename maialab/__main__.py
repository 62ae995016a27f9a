"""`python -m maialab` is the `maialab` command."""

from maialab.cli import main

if __name__ == "__main__":
    main()
