"""The last layer of a network, with deep supervision."""

from collections.abc import Sequence

from monai.networks.layers import Conv
from torch import Tensor, nn

from ...base.errors import UserError


class Classifiers(nn.Module):
    """Maps of `channels`, finest first, to logits: 1 + `deep_supervision` of them in training, else the finest."""

    def __init__(
        self,
        spatial_dims: int,
        channels: Sequence[int],
        classes: int,
        deep_supervision: int,
        kernel: int = 1,
        bias: bool = False,
    ) -> None:
        super().__init__()
        if not 0 <= deep_supervision < len(channels):
            raise UserError(f"deep_supervision is {deep_supervision}; this network allows 0 to {len(channels) - 1}.")
        widths = channels[: 1 + deep_supervision]
        conv = Conv["conv", spatial_dims]
        self.levels = nn.ModuleList(conv(width, classes, kernel, padding=kernel // 2, bias=bias) for width in widths)

    def forward(self, maps: list[Tensor]) -> Tensor | list[Tensor]:
        logits: list[Tensor] = []
        for level, classifier in enumerate(self.levels):
            if level == 0 or self.training:
                logits.append(classifier(maps[level]))
        if len(logits) == 1:
            return logits[0]
        return logits
