"""W&B's own settings decide whether and where a run is logged."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import wandb

from byop_lightning.runner.wandb_log import WandbLog, one_wandb_run

KEY = "local-" + "a" * 40


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_error(404)


@pytest.fixture(scope="module")
def server():
    """A self-hosted server that answers at once, where W&B would wait for a closed port."""
    with HTTPServer(("127.0.0.1", 0), Refusing) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.fixture
def started(server, monkeypatch, tmp_path):
    """Opens a log under the given settings, and returns those with which W&B would have run."""
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_PROJECT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    seen = {}

    def init(**arguments):
        seen.update(arguments, mode=arguments["mode"] or wandb.setup().settings.mode)
        return SimpleNamespace(settings=SimpleNamespace(mode=seen["mode"]), finish=lambda _: None)

    def start(settings="", has_key=True, **arguments):
        Path("settings").write_text(f"[default]\nbase_url = http://{server}\n{settings}\n")
        Path("netrc").write_text(f"machine {server} login user password {KEY}" * has_key)
        wandb.teardown()
        with one_wandb_run(WandbLog(**arguments), tmp_path, None):
            return seen

    monkeypatch.setattr(wandb, "init", init)
    return start


@pytest.mark.parametrize(
    ("settings", "has_key", "mode"),
    [
        ("", True, "online"),
        ("", False, "offline"),
        ("mode = offline", True, "offline"),
        ("mode = disabled", True, "disabled"),
        ("mode = disabled", False, "disabled"),
    ],
)
def test_the_mode_follows_the_settings_and_a_self_hosted_key(settings, has_key, mode, started):
    assert started(settings, has_key)["mode"] == mode


def test_their_project_holds_unless_the_command_names_one(started):
    assert started()["project"] == "byop-lightning"
    assert started("project = theirs")["project"] == "theirs"
    assert started("project = theirs", project="mine")["project"] == "mine"
