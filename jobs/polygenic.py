"""spark-submit jobs/polygenic.py, with the flags of `svspark polygenic`."""

import sys

from svspark.cli import main

if __name__ == "__main__":
    sys.exit(main(["polygenic", *sys.argv[1:]]))
