#!/usr/bin/env python3
"""`litedet export` under TI's script name, with the same flags."""

import sys

from litedet.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
