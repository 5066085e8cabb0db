"""A Hydra of our own, inside a process that may be running the user's."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def own_hydra(conf: Path) -> Iterator[None]:
    """Initialise Hydra on the folder `conf`, and afterwards put back all that was there."""
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.core.global_hydra import GlobalHydra
    from hydra.core.hydra_config import HydraConfig
    from hydra.core.singleton import Singleton
    from hydra.core.utils import JobRuntime
    from hydra.version import VersionBase
    from omegaconf import OmegaConf
    from omegaconf.basecontainer import BaseContainer

    # Singleton.set_state would put back copies, which the user's references do not point to.
    per_app: tuple[type, ...] = (GlobalHydra, HydraConfig, JobRuntime, VersionBase)
    instances = Singleton._instances
    resolvers = dict(BaseContainer._resolvers)
    outer = {kind: instances.pop(kind) for kind in per_app if kind in instances}
    # Hydra would take a stored config of the user's for the schema of our file of that name.
    store = ConfigStore.instance()
    stored = store.repo
    store.repo = {name: node for name, node in stored.items() if name.startswith(("hydra", "_"))}
    try:
        OmegaConf.register_new_resolver("share", _share, replace=True)
        with hydra.initialize_config_dir(str(conf), "byop_lightning", version_base="1.3"):
            yield
    finally:
        store.repo = stored | store.repo
        for kind in per_app:
            Singleton._instances.pop(kind, None)
        Singleton._instances.update(outer)
        BaseContainer._resolvers = resolvers


def _share(share: float, number: int) -> int:
    return math.ceil(round(share * number, 6))
