"""spark-submit jobs/structure.py, with the flags of `svspark structure`."""

import sys

from svspark.cli import main

if __name__ == "__main__":
    sys.exit(main(["structure", *sys.argv[1:]]))
