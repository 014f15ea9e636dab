"""The same command as `cpc dataset imagenet`; see --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cpc.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["dataset", "imagenet", *sys.argv[1:]]))
