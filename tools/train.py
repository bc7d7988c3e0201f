"""`mmcyclemlp train`, from a checkout that need not be installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from mmcyclemlp.cli import main

    sys.exit(main(["train", *sys.argv[1:]]))
