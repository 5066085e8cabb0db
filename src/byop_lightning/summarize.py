"""`python -m byop_lightning.summarize`."""

import sys

from byop_lightning.cli.summarize import main

if __name__ == "__main__":
    sys.exit(main())
