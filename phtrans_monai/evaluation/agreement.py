"""How well measurements from predicted masks agree with those from true ones: volumes and cardiac function."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..inference.cardiac import Frame, cardiac_function, find_phases
from .intervals import mean_interval
from .metrics import VOLUMES
from .summary import Summary

LIMITS = 1.96  # standard deviations from the bias to each limit of agreement

Measurement = tuple[float, float, str]  # the true value, the predicted one, and the patient


def agreement(measurements: Sequence[Measurement]) -> dict[str, Any]:
    """Bland and Altman's analysis of predicted minus true, with an interval of the bias that counts patients."""
    true, predicted, patients = zip(*measurements, strict=True)
    errors = np.subtract(predicted, true)
    bias = mean_interval(errors[:, None], patients)
    deviation = float(errors.std(ddof=1)) if len(errors) > 1 else None
    return {
        "count": len(errors),
        "true": float(np.mean(true)),
        "predicted": float(np.mean(predicted)),
        "bias": bias["mean"],
        "low": bias["low"],
        "high": bias["high"],
        "sd": deviation,
        "lower_limit": None if deviation is None else bias["mean"] - LIMITS * deviation,
        "upper_limit": None if deviation is None else bias["mean"] + LIMITS * deviation,
        "mean_absolute_error": float(np.abs(errors).mean()),
        "correlation": float(np.corrcoef(true, predicted)[0, 1]) if np.ptp(true) and np.ptp(predicted) else None,
    }


def volume_measurements(summary: Summary) -> dict[str, list[Measurement]]:
    """Each label's volumes, in the cases where either mask has it."""
    measurements: dict[str, list[Measurement]] = {name: [] for name in summary["labels"]}
    for case in summary["cases"].values():
        for name, scores in case["labels"].items():
            if scores["status"] != "absent":
                measurements[name].append((scores["true_volume"], scores["predicted_volume"], case["patient"]))
    return {name: rows for name, rows in measurements.items() if rows}


def measure_hearts(summary: Summary) -> Summary:
    """Each heart's true and predicted function. The truth decides which frames are end-diastole and end-systole."""
    true, predicted = ({case: _frame(summary, case, key) for case in summary["cases"]} for key in VOLUMES)
    return {
        heart: {
            "patient": summary["cases"][diastole.name]["patient"],
            "source": diastole.source,
            "end_diastole": diastole.name,
            "end_systole": systole.name,
            "true": cardiac_function(diastole, systole),
            "predicted": cardiac_function(predicted[diastole.name], predicted[systole.name]),
        }
        for heart, (diastole, systole) in find_phases(true.values()).items()
    }


def cardiac_measurements(hearts: Summary) -> dict[str, list[Measurement]]:
    """Each cardiac index, of the hearts that have a true value.

    A ventricle that the prediction misses counts with an ejection fraction of 0, so that a miss never improves a mean.
    """
    measurements: dict[str, list[Measurement]] = {}
    for heart in hearts.values():
        for index, true in heart["true"].items():
            if true is not None:
                measurements.setdefault(index, []).append((true, heart["predicted"][index] or 0.0, heart["patient"]))
    return measurements


def _frame(summary: Summary, case: str, volume_key: str) -> Frame:
    result = summary["cases"][case]
    return Frame(case, result["source"], {name: scores[volume_key] for name, scores in result["labels"].items()})
