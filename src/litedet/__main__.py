import sys

from litedet.cli import main

if __name__ == "__main__":
    sys.exit(main())
