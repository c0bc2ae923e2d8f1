import numpy as np
from PIL import Image

from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.datasets.sheet import draw_sheet


def test_the_sheet_shows_each_label_in_its_colour(tmp_path, make_balls):
    cases = read_dataset(make_balls(tmp_path / "data", cases=2)).cases
    assert draw_sheet(cases, {1: "shell", 2: "core"}, tmp_path / "sheet.png") == 2
    red, _, blue = np.array(Image.open(tmp_path / "sheet.png"), int).T
    assert (red > blue + 30).mean() > 0.02 and (blue > red + 30).mean() > 0.005
