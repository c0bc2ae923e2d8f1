"""Resolving settings, as tables of cases. Nothing here trains."""

import json
from pathlib import Path

import pytest

from phtrans_monai import UserError
from phtrans_monai.base.configs import differences, look_up, updated
from phtrans_monai.models.record import Record
from phtrans_monai.settings import resolve
from phtrans_monai.settings.flags import checked, help_text
from phtrans_monai.settings.request import Request
from phtrans_monai.settings.rules import COUNT
from phtrans_monai.settings.table import IDENTITY, SETTINGS, Setting, identity_of, mask_settings_of

BUNDLE = Path(__file__).parents[2] / "bundles/phtrans_acdc/configs"
TRAIN, INFERENCE = (json.loads((BUNDLE / f"{name}.json").read_text()) for name in ("train", "inference"))
RENAMED = dict(zip("0123", ["background", "RV", "wall", "LV"], strict=True))


def record_of(given):
    return resolve.new_record(Request.of(TRAIN, given), TRAIN | INFERENCE)


@pytest.mark.parametrize(
    ("given", "epochs", "told"),
    [
        ({}, 1000, False),
        ({"minutes": 5}, None, True),
        ({"minutes": 5, "epochs": 1000}, 1000, False),
        ({"minutes": 5, "epochs": 3}, 3, False),
        ({"train#trainer#max_epochs": 7}, 7, True),
    ],
)
def test_length(given, epochs, told):
    assert TRAIN["epochs"] == 1000
    request = resolve.resolve_training(Request.of(TRAIN, given))
    assert (request["epochs"], bool(request.notes)) == (epochs, told)


@pytest.mark.parametrize(
    ("given", "fine_tuned", "rate"),
    [({}, False, 0.01), ({}, True, 0.001), ({"learning_rate": 0.01}, True, 0.01), ({"learning_rate": 0.2}, True, 0.2)],
)
def test_learning_rate(given, fine_tuned, rate):
    request = resolve.resolve_learning_rate(Request.of(TRAIN, given), Record({}, {}, fine_tuned=fine_tuned))
    assert request["learning_rate"] == rate
    assert ("`learning_rate` = 0.001" in "".join(request.notes)) == (rate == 0.001)


@pytest.mark.parametrize(
    ("trained", "edited", "given", "outcome"),
    [
        ({"spacing": [2, 2, 2]}, {}, {}, {"spacing": [2, 2, 2]}),
        ({"spacing": [2, 2, 2]}, {}, {"spacing": (2, 2, 2)}, {"spacing": (2, 2, 2)}),
        ({"spacing": [2, 2, 2]}, {}, {"spacing": INFERENCE["spacing"]}, r"`spacing` is .* but was \[2, 2, 2\]"),
        ({"spacing": [2, 2, 2]}, {"spacing": [3, 3, 3]}, {}, r"`spacing` is \[3, 3, 3\]"),
        ({}, {"network_def#dropout": 0.5}, {}, "`network_def#dropout` is 0.5, but was 0.1"),
        ({"network_def#swin": False}, {}, {"network_def#dropout": 0.1}, {"network_def#swin": False}),
        ({"network_def#swin": False}, {}, {"network_def#swin": True}, "`network_def#swin` is true"),
        ({"preprocessing#transforms#Reorientd#axes": "IPR"}, {}, {}, {"preprocessing#transforms#1#axes": "IPR"}),
        ({}, {"labels": RENAMED}, {}, {"labels": RENAMED}),
        ({}, {}, {"labels#2": "wall"}, {"labels#2": "wall"}),
        ({"labels": RENAMED}, {}, {}, {"labels": RENAMED}),
        ({}, {}, {"labels": {key: RENAMED[key] for key in "0213"}}, "`labels` is"),
        ({"batch_size": 9, "amp": False, "device": "cpu"}, {}, {}, {"amp": True}),
        ({"mirror_axes": []}, {}, {"mirror": True}, "without mirroring"),
    ],
)
def test_prediction(trained, edited, given, outcome):
    request = Request.of(updated(INFERENCE, edited), given)
    if isinstance(outcome, str):
        with pytest.raises(UserError, match=outcome):
            resolve.resolve_prediction(request, record_of(trained), Path("models"))
    else:
        config = resolve.resolve_prediction(request, record_of(trained), Path("models")).config
        assert {key: look_up(config, key) for key in outcome} == outcome


@pytest.mark.parametrize(
    ("all_folds", "has_weights", "folds", "chosen"),
    [(False, True, [0, 2], []), (True, True, [0, 2], [0, 2]), (False, False, [0, 2], [0, 2]), (False, False, [], [])],
)
def test_folds(all_folds, has_weights, folds, chosen):
    request = Request.of(INFERENCE, {"all_folds": all_folds})
    assert list(resolve.choose_folds(request, Path("models"), has_weights, folds)) == chosen


@pytest.mark.parametrize(
    ("given", "changes"),
    [({"fast": True}, True), ({"inferer#overlap": 0.1}, True), ({"volumes": True}, False), ({"device": "cpu"}, False)],
)
def test_which_settings_change_a_mask(given, changes):
    assert (mask_settings_of(updated(INFERENCE, given)) != mask_settings_of(INFERENCE)) == changes


@pytest.mark.parametrize(
    ("given", "outcome"),
    [
        ({"overlap": [0.5, 0.25, 0.25]}, [0.5, 0.25, 0.25]),
        ({"amp": "false"}, False),
        ({"output_dir": 2024}, "2024"),
        ({"overlap": 1}, UserError),
        ({"fats": True}, UserError),
    ],
)
def test_flags(given, outcome):
    if outcome is UserError:
        with pytest.raises(UserError, match=next(iter(given))):
            checked(INFERENCE | given, INFERENCE)
    else:
        assert checked(INFERENCE | given, INFERENCE)[next(iter(given))] == outcome


def test_one_row_gives_a_setting_its_check_its_help_and_its_place_in_the_record(monkeypatch):
    monkeypatch.setitem(SETTINGS, "depth", Setting("How deep to go.", COUNT, IDENTITY))
    config = TRAIN | {"depth": 3}
    assert identity_of(config)["depth"] == 3 and "How deep to go." in help_text(config)
    with pytest.raises(UserError, match="`depth` is 0"):
        checked(config | {"depth": 0}, config)


def test_the_differences_of_two_configs_turn_one_into_the_other():
    given = {"train#augmentation#transforms#RandGammad#prob": 1, "loss": {"_target_": "DiceLoss"}, "extra": [1]}
    found = differences(updated(TRAIN, given), TRAIN)
    assert len(found) == 3 and updated(TRAIN, found) == updated(TRAIN, given)
