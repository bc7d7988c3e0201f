import functools
import http.server
import os
import threading
from pathlib import Path

import pytest
import torch

from mmcyclemlp import InputError, apis
from mmcyclemlp.checkpoints import load_backbone, read_checkpoint, write_checkpoint
from mmcyclemlp.cli import main
from mmcyclemlp.inference.model import build_model, initialise
from mmcyclemlp.models import CycleMLP

from .helpers import NARROW, SHORT_RUNS, released_state, save_released, weights

pytestmark = pytest.mark.lane
LAST_PROJECTION = ("stages.3.blocks.1.mixer.proj.weight", "network.6.1.attn.proj.weight")


@pytest.fixture(scope="module")
def state():
    return {key: value.float() for key, value in released_state().items()}


@pytest.fixture(scope="module")
def b1_file(state, tmp_path_factory):
    return save_released(tmp_path_factory.mktemp("weights") / "CycleMLP_B1.pth", state)


@pytest.fixture
def server(b1_file):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            if self.path != "/cut.pth":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(b"only this")

    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=os.path.dirname(b1_file))
    ) as httpd:
        httpd.requests, httpd.url = 0, f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        httpd.shutdown()


def pretrained(source, **options):
    model = CycleMLP(**{"arch": "b1", **options}, init_cfg={"type": "Pretrained", "checkpoint": str(source)})
    model.init_weights()
    return model


def test_a_detector_starts_from_the_authors_file(b1_file, state):
    config = apis.load_config("retinanet_cyclemlp_b1")
    config.model.backbone.init_cfg.checkpoint = b1_file
    model = build_model(config)
    initialise(model)
    loaded = model.backbone.state_dict()
    assert torch.equal(loaded[LAST_PROJECTION[0]], state[LAST_PROJECTION[1]])
    assert torch.equal(loaded["out_norms.3.weight"], state["norm.weight"])
    assert torch.equal(loaded["out_norms.1.weight"], torch.ones(128))
    assert loaded["stages.0.blocks.0.mixer.branches.0.offsets"][:4, 1].tolist() == [0, 1, -1, 0]


def test_a_dense_model_of_the_released_backbone(state, tmp_path):
    dense = {f"backbone.{key}": value for key, value in state.items() if not key.startswith(("norm.", "head."))}
    for stage, width in enumerate((64, 128, 320, 512)):
        dense |= {f"backbone.norm{2 * stage}.{name}": torch.full((width,), stage + 2.0) for name in ("weight", "bias")}
    torch.save({"state_dict": dense}, tmp_path / "dense.pth")
    model = pretrained(tmp_path / "dense.pth", out_indices=(0, 2))
    assert [float(norm.weight.detach()[0]) for norm in model.out_norms.values()] == [2, 4]


def test_a_url_is_downloaded_once(server, state):
    for _ in range(2):
        model = pretrained(f"{server.url}/CycleMLP_B1.pth")
    assert torch.equal(model.state_dict()[LAST_PROJECTION[0]], state[LAST_PROJECTION[1]])
    assert server.requests == 1


@pytest.mark.parametrize(("name", "cause"), [("absent.pth", "404"), ("cut.pth", "did not arrive"), ("", "web page")])
def test_a_failed_download_is_named_and_not_cached(server, name, cause, tmp_path):
    with pytest.raises(InputError, match=f"{name}: cannot download it .*{cause}"):
        pretrained(f"{server.url}/{name}")
    assert {path.suffix for path in (tmp_path / "torch_home").rglob("*.*")} <= {".lock"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arch": "b2"}, "missing"),
        ({"arch": "b5"}, "another shape"),
        ({"arch": {"depths": (1, 1, 1, 1), "channels": (64, 128, 320, 512)}}, "not in the model"),
        ({"arch": {"depths": (2, 2, 4, 2), "channels": (32, 128, 320, 512)}}, r"stem.proj.weight is \(64, 3, 7, 7\)"),
        ({"stepsize": 7}, r"other offsets \(stepsize 3\) than the model asks for \(stepsize 7"),
        ({"branches": ("width", "width", "channel")}, "other offsets"),
        ({"arch": "tiny"}, "reconstructions.*The file has stem.proj.weight"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(b1_file, options, cause):
    model = CycleMLP(**{"arch": "b1", **options})
    before = model.stem.proj.bias.clone()
    with pytest.raises(InputError, match=f"(?s)CycleMLP_B1.pth: .*{cause}"):
        load_backbone(model, b1_file)
    assert torch.equal(model.stem.proj.bias, before)


@pytest.mark.parametrize("key", ["network.4.3.mlp.fc2.bias", "network.0.0.attn.sfc_h.offset", "norm.weight"])
def test_one_missing_tensor_is_an_error(state, key, tmp_path):
    with pytest.raises(InputError, match="1 missing"):
        pretrained(save_released(tmp_path / "gap.pth", {k: v for k, v in state.items() if k != key}))


def test_the_stepsize_rule_holds_for_plain_state_dicts():
    step3 = CycleMLP(NARROW, stepsize=3).state_dict()
    model = CycleMLP(NARROW)
    model.load_state_dict(step3)
    assert model.stages[3].blocks[0].mixer.branches[1].offsets.abs().max() == 1
    with pytest.raises(InputError, match="other offsets"):
        CycleMLP(NARROW, stepsize=7).load_state_dict(step3)


@pytest.mark.parametrize("content", [b"", b"not a checkpoint", None])
def test_a_damaged_file(b1_file, content, tmp_path):
    with open(b1_file, "rb") as file:
        (tmp_path / "bad.pth").write_bytes(file.read(1 << 20) if content is None else content)
    with pytest.raises(InputError, match=r"bad\.pth: truncated, damaged or not"):
        pretrained(tmp_path / "bad.pth")


@pytest.mark.parametrize("call", [(os.mkdir, ("ran",)), (getattr, (torch.Tensor, "mro"))])
def test_reading_runs_no_code(call, tmp_path):
    torch.save({"model": {}, "extra": type("Payload", (), {"__reduce__": lambda self: call})()}, "payload.pth")
    with (
        torch.serialization.safe_globals([call[0]]),
        pytest.raises(InputError, match=r"payload\.pth: .* could run code"),
    ):
        read_checkpoint("payload.pth")
    assert not (tmp_path / "ran").exists()


def test_a_detector_is_not_tested_with_a_backbones_weights(b1_file, shapes):
    options = {"model.bbox_head.num_classes": 3}
    with pytest.raises(InputError, match=r"CycleMLP_B1\.pth: it has no weights that fit .*scored at random"):
        apis.test("retinanet_cyclemlp_b1", b1_file, data=apis.DataOptions(str(shapes["det"])), cfg_options=options)


def test_the_authors_file_through_load_from_and_the_test_command(b1_file, state, shapes):
    options = {key: value for key, value in SHORT_RUNS["cyclemlp"][2].items() if not key.startswith("model.")}
    options |= {"load_from": b1_file, "optim_wrapper.optimizer.lr": 0, "param_scheduler": [], "train_cfg.max_epochs": 1}
    options |= {"train_dataloader.dataset.indices": 8, "optim_wrapper.type": "OptimWrapper"}
    data = apis.DataOptions(str(shapes["cls"]), classes=["circle", "square", "triangle", *map(str, range(997))])
    apis.train("cyclemlp_b1", work_dir="run", data=data, cfg_options=options)
    assert torch.equal(weights("run/epoch_1.pth")[f"backbone.{LAST_PROJECTION[0]}"], state[LAST_PROJECTION[1]])
    for source, out in ((b1_file, "theirs"), ("run/epoch_1.pth", "ours")):
        apis.test("cyclemlp_b1", source, data=data, cfg_options=options, out=out)
    assert Path("theirs/predictions.json").read_text() == Path("ours/predictions.json").read_text()


def test_convert_gives_the_same_classifier(b1_file, state):
    assert main(["convert", b1_file, "ours.pth"]) == 0
    assert main(["convert", b1_file, "ours.pth"]) == 1  # It writes over nothing.
    original, converted = (apis.load_model("cyclemlp_b1", source, "cpu") for source in (b1_file, "ours.pth"))
    assert all(map(torch.equal, original.state_dict().values(), converted.state_dict().values()))
    assert torch.equal(converted.head.fc.weight, state["head.weight"])
    assert converted.dataset_meta["classes"][0].startswith("tench")


def test_a_newer_format_is_refused():
    torch.save({"meta": {"mmcyclemlp_format": 3}}, "future.pth")
    with pytest.raises(InputError, match="newer mmcyclemlp"):
        read_checkpoint("future.pth")


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    write_checkpoint({"state_dict": {"a": torch.ones(1)}}, "kept.pth")

    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(InputError, match=r"kept\.pth: cannot write it \(No space"):
        write_checkpoint({"state_dict": {"a": torch.zeros(1)}}, "kept.pth")
    assert read_checkpoint("kept.pth")["state_dict"]["a"] == 1
    assert os.listdir(tmp_path) == ["kept.pth"]
