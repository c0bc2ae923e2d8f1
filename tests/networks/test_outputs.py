"""Finding any network's output layers, and carrying them over to other labels."""

from functools import partial

import pytest
import torch
from monai.networks import nets
from torch import nn

from phtrans_monai.base.errors import UserError
from phtrans_monai.networks import PHTrans, output_layers, transfer, validate_network
from phtrans_monai.networks.transfer import match_outputs


class HeadFirst(nn.Module):
    """Its head is defined first, and a hidden layer is as wide as three classes. It needs its input's values."""

    def __init__(self, classes):
        super().__init__()
        self.head, self.body = nn.ConvTranspose2d(3, classes, 2, 2), nn.Conv2d(1, 3, 2, 2)

    def forward(self, x):
        return self.head(self.body(x / max(1, x.max().item())).relu())


def dynunet(classes):
    return nets.DynUNet(2, 1, classes, [3] * 3, [1, 2, 2], [2, 2], [4, 4, 4], deep_supervision=True)


phtrans = partial(PHTrans, 2, 1, img_size=16, channels=[4, 8], strides=[2], kernels=[3, 3], heads=[2], window=4)
segresnet = partial(nets.SegResNet, 2, 8, 1, blocks_down=[1, 1], blocks_up=[1])
SHAPE = [1, 16, 16]


@pytest.mark.parametrize(
    ("build", "names"),
    [
        (partial(phtrans, deep_supervision=1), ["classifiers.levels.0", "classifiers.levels.1"]),
        (segresnet, ["conv_final.2.conv"]),
        (dynunet, ["output_block.conv.conv", "deep_supervision_heads.0.conv.conv"]),
        (HeadFirst, ["head"]),
    ],
)
def test_output_layers_are_found_without_their_names(build, names):
    network = build(3)
    random_state = torch.get_rng_state()
    assert list(output_layers(network, SHAPE)) == names
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("build", [phtrans, partial(phtrans, space_to_depth=2), segresnet, dynunet, HeadFirst])
@pytest.mark.parametrize("added", [{}, {"7": "tumour"}])
def test_outputs_follow_their_names(build, added):
    before = {"0": "background", "1": "liver", "2": "spleen"}
    after = {"0": "background", "1": "Spleen", "2": "liver"} | added
    old, new, x = build(3).eval(), build(len(after)).eval(), torch.randn(1, *SHAPE)
    report = transfer(new, old.state_dict(), old_outputs=before, new_outputs=after, input_shape=SHAPE)
    torch.testing.assert_close(new(x)[:, :3], old(x)[:, [0, 2, 1]])
    assert ("no output for: tumour" in report) == bool(added)


def test_a_new_label_does_not_inherit_the_row_of_its_value():
    old, new = phtrans(2), phtrans(2)
    fresh = new.classifiers.levels[0].weight[1].clone()
    transfer(new, old.state_dict(), old_outputs={0: "background", 1: "liver"}, new_outputs={0: "rest", 1: "lung"})
    assert torch.equal(new.classifiers.levels[0].weight, torch.stack([old.classifiers.levels[0].weight[0], fresh]))


def test_a_network_whose_last_layer_reads_the_classes_takes_other_classes():
    old, new = (nets.UNet(2, 1, classes, [4, 8], [2], num_res_units=1, norm="batch") for classes in (2, 3))
    names = {0: "background", 1: "liver"}
    transfer(new, old.state_dict(), old_outputs=names, new_outputs=names | {2: "lung"}, input_shape=SHAPE)
    assert torch.equal(next(new.parameters()), next(old.parameters()))


@pytest.mark.parametrize(
    ("old", "new", "origins"),
    [
        ({1: "label 1", 3: "label 3"}, {3: "label 3", 4: "label 4"}, [1, None]),
        ({1: "label 1", 2: "lung"}, {1: "liver", 2: "label 2"}, [0, 1]),
        ({1: "left_kidney", 2: "lung"}, {1: "label 1", 5: "Left kidney"}, [None, 0]),
        ({1: "rib", 2: "rib"}, {1: "rib", 2: "rib"}, [0, 1]),
    ],
)
def test_placeholders_go_by_value(old, new, origins):
    assert match_outputs(old, new) == origins


@pytest.mark.parametrize(
    ("shape", "outputs", "message"),
    [
        ([1, 15, 16], 3, "SegResNet does not take patches of 15 × 16"),
        ([2, 16, 16], 3, r"with 2 channel\(s\)"),
        (SHAPE, 4, "4 × 16 × 16 .* but gives 3 × 16 × 16"),
    ],
)
def test_a_network_that_does_not_fit_is_a_short_error(shape, outputs, message):
    validate_network(segresnet(3), SHAPE, 3)
    with pytest.raises(UserError, match=message) as caught:
        validate_network(segresnet(3), shape, outputs)
    assert len(str(caught.value).splitlines()) <= 2
