import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import phtrans_monai as p
from phtrans_monai.bundle.export import formats

from .helpers import config, found_in

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:.*torch.jit")]


def test_a_format_that_differs_or_fails_is_left_out(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.jit, "load", lambda _: lambda image: torch.zeros(1, 3, *image.shape[2:]))
    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: 1 / 0)
    bundle = p.export(trained, tmp_path / "out")
    assert [path.name for path in bundle.glob("models/model.*")] == ["model.pt"]
    told, card = " ".join(capsys.readouterr().err.split()), (bundle / "docs/README.md").read_text()
    assert "no model.ts, and runs without it. It differs from the network by 1.0e+00" in told
    assert "division by zero" in told and "does not support TorchScript" in card and "does not support ONNX" in card


@pytest.mark.parametrize(
    ("network", "arguments"),  # PHTrans and PDAU-net++ are exported above
    [
        ("SwinUNet", {"patch_size": 2, "embed_dim": 4, "depths": [2, 1], "heads": [1, 2], "window": 3}),
        ("UNet", {"channels": [4, 8, 8], "strides": [2, 2], "kernels": [3, 3, 3]}),
        ("BiUNet", {"channels": [4, 8, 8], "depths": [1] * 3, "heads": [1, 2, 2], "top_k": [2], "regions": 2}),
        (
            "AxialTransUNet",
            {"channels": [4, 8, 8], "depths": [1, 1], "decoder_channels": [4, 4], "axial_channels": 8, "heads": 2},
        ),
    ],
)
def test_every_network_has_both_formats(tmp_path, network, arguments):
    torch.manual_seed(0)
    arguments = {"spatial_dims": 2, "in_channels": 1, "out_channels": 3, "img_size": [32, 32], **arguments}
    eager = getattr(p, network)(**arguments).eval()
    inference = {
        "network_def": {"_target_": f"phtrans_monai.{network}", **arguments},
        "intensity": [{}],
        "patch_size": [32, 32],
    }
    for folder in ("configs", "models"):
        (tmp_path / folder).mkdir()
    for name in ("inference", "metadata"):
        Path(config(tmp_path, name)).write_text(json.dumps(inference))
    torch.save(eager.state_dict(), tmp_path / "models/model.pt")
    formats.write_formats(tmp_path, inference)

    onnx.checker.check_model(tmp_path / "models/model.onnx")
    image = torch.randn(3, 1, 32, 32)  # The formats were made from two patches, and checked on one.
    for logits in (
        formats.run_onnx(tmp_path / "models/model.onnx", image),
        torch.jit.load(tmp_path / "models/model.ts")(image).detach(),
    ):
        np.testing.assert_allclose(logits, eager(image).detach(), atol=1e-4)
    assert found_in(tmp_path, [Path(p.__file__).parent, Path(torch.__file__).parent]) == []
