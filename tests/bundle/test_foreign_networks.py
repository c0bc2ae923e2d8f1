"""A network from elsewhere is planned, trained and fine-tuned like one of ours."""

import json

import torch

import phtrans_monai as p

MODULE = '''
from torch import nn

class Net(nn.Module):
    """It has its own names for its arguments, and takes only multiples of 8."""

    def __init__(self, n_channels, num_classes, width=4):
        super().__init__()
        self.last = nn.ConvTranspose3d(width, num_classes, 8, 8)
        self.first = nn.Conv3d(n_channels, width, 8, 8)

    def forward(self, x):
        return self.last(self.first(x).relu())
'''
SHORT = {"epochs": 1, "steps_per_epoch": 2, "validate#handlers": []}


def test_a_users_class_trains_and_is_fine_tuned_to_other_classes(tmp_path, monkeypatch, make_balls):
    (tmp_path / "users_network.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    old, new = (
        p.plan(
            make_balls(tmp_path / f"data{name}", 2, values), tmp_path / name, network="users_network.Net", minutes=0.1
        )
        for name, values in [("old", (2,)), ("new", (1, 2))]
    )
    assert json.loads((old / "configs/train.json").read_text())["patch_size"] == [16, 16, 16]
    p.train(old, **SHORT)
    p.train(new, init_from=old, learning_rate=1e-9, **SHORT)
    before, after = (torch.load(bundle / "models/model.pt")["last.weight"] for bundle in (old, new))
    torch.testing.assert_close(after[:, [0, 2]], before)
