#!/usr/bin/env python3
"""Run an ONNX detector with the flags of upstream's demo. It needs no torch."""

import gc
import sys

from litedet.cli.demo_script import main

if __name__ == "__main__":
    gc.freeze()  # the libraries stay to the end, so no collection need walk them
    sys.exit(main())
