"""Making a project's first guesses again, when their file is damaged."""

import logging
from pathlib import Path

import numpy as np

from byop_lightning.project.catalog import JUNK, Catalog, FirstGuesses
from byop_lightning.project.corrections import read_rows
from byop_lightning.project.state import State

log = logging.getLogger(__name__)

CONFIDENCE = 0.7
"""The confidence that a guess starts with, since the one that it first had is lost."""


def guesses_in_table(file: Path, catalog: Catalog, state: State) -> FirstGuesses:
    """Take each image's label in the project's dataset.csv as its first guess."""
    written = {row.key: row.written_as for row in read_rows(catalog, file, encoding="utf-8")}
    found = {label: state.find_ever(label) for label in set(written.values()) if label}
    groups = np.array([found.get(written.get(key) or "") or JUNK for key in catalog.keys])
    groups = np.where(catalog.given >= 0, catalog.given, groups)
    _, firsts, inverse_index = np.unique(catalog.keys, return_index=True, return_inverse=True)
    log.warning("The stored guesses were damaged, and have been made again from %s.", file)
    return FirstGuesses(
        group=groups,
        confidence=np.select([catalog.given >= 0, groups == JUNK], [1, 0], CONFIDENCE),
        closest=np.where(groups == JUNK, groups.max(), groups),
        original=firsts[inverse_index],
        suspects=np.zeros((0, 2), int),
    )
