"""`python -m byop_lightning.embed`."""

import sys

if __name__ == "__main__":
    from byop_lightning.cli.embed import main

    sys.exit(main())
elif __name__ == "byop_lightning.embed":
    from byop_lightning.embedding.api import embed

    # Importing this file would otherwise hide the exported function of the same name.
    sys.modules[__name__] = embed  # type: ignore[assignment]
