"""`python -m mrmul`."""

from mrmul.cli import main

main()
