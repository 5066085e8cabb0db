"""`python -m byop_lightning.dashboard`."""

import sys

from byop_lightning.cli.dashboard import main

if __name__ == "__main__":
    sys.exit(main())
