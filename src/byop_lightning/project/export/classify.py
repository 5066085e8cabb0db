"""Classify images with the model in this folder.

    python classify.py IMAGE_OR_FOLDER ...

It prints each image's path, class and confidence, and names the files that it cannot read.
"""

import json
import os
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def main(paths: list[Path]) -> int:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    sys.path.insert(0, str(FOLDER))
    import onnxruntime

    from byop_lightning.io.images.decoding import UnreadableImage, decode
    from byop_lightning.io.images.viewing import Framing

    reading = json.loads((FOLDER / "reading.json").read_text(encoding="utf-8"))
    framing = Framing(**reading["framing"])
    classes = (FOLDER / "classes.txt").read_text(encoding="utf-8").splitlines()
    session = onnxruntime.InferenceSession(FOLDER / "model.onnx")
    num_classified = 0
    for given in paths:
        for path in sorted(filter(Path.is_file, given.rglob("*"))) if given.is_dir() else [given]:
            shown = os.fsencode(path).decode(errors="replace")
            try:
                pixels = decode(path, framing, ranges=reading["ranges"])
            except UnreadableImage as error:
                print(f"Skipped {shown}: {error}", file=sys.stderr)
                continue
            ((chances,),) = session.run(None, {"images": pixels[None]})
            print(shown, classes[chances.argmax()], f"{chances.max():.4f}", sep="\t")
            num_classified += 1
    return 0 if num_classified else 1


if __name__ == "__main__":
    sys.exit(main(list(map(Path, sys.argv[1:]))) if sys.argv[1:] else __doc__)
