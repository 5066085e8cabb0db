"""`python -m byop_lightning.predict`."""

import sys

from byop_lightning.cli.predict import main

if __name__ == "__main__":
    sys.exit(main())
