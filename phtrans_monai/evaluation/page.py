"""`report.html`, which needs no other file, and its Bland–Altman plots as a figure of their own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..base.page import write_page
from ..inference.cardiac import INDICES
from .agreement import cardiac_measurements, volume_measurements
from .charts import amount, bland_altman_chart, distribution_chart
from .report import HEADINGS, caption, counted, figure, headings, interval, main_metrics, with_deviation
from .summary import Summary, worst_first

TEMPLATES = Path(__file__).parent
FORMATTERS = {function.__name__: function for function in (amount, counted, figure, interval, with_deviation)}


def write_report(summary: Summary, folder: Path, curves: str | None, overlays: Mapping[str, str]) -> None:
    """Write `report.html` and `bland_altman.svg`. `curves`, and `overlays` by case, are the URLs of pictures."""
    metrics = [metric for metric in HEADINGS if metric in summary["mean"]]
    volumes, cardiac = _volume_rows(summary), _cardiac_rows(summary)
    write_page(
        folder / "report.html",
        TEMPLATES / "report.html.j2",
        **summary,
        **FORMATTERS,
        caption=caption(summary),
        headings=dict(zip(metrics, headings(summary), strict=True)),
        main=main_metrics(summary),
        worst_first=worst_first(summary),
        distributions=[distribution_chart(summary, metric) for metric in ("dice", "hd95")],
        volume_rows=volumes,
        cardiac_rows=cardiac,
        curves=curves,
        overlays=overlays,
    )
    if plots := [row["chart"] for row in (*volumes, *cardiac)]:
        write_page(folder / "bland_altman.svg", TEMPLATES / "bland_altman.svg.j2", plots=plots)


def _volume_rows(summary: Summary) -> list[dict[str, Any]]:
    measured, unit = volume_measurements(summary), summary["volume_unit"]
    return [
        {**row, "chart": bland_altman_chart(f"{name} ({unit})", measured[name], row)}
        for name, row in summary["volumes"].items()
    ]


def _cardiac_rows(summary: Summary) -> list[dict[str, Any]]:
    if "cardiac" not in summary:
        return []
    measured = cardiac_measurements(summary["cardiac"]["hearts"])
    return [
        {**row, "chart": bland_altman_chart(INDICES[index], measured[index], row)}
        for index, row in summary["cardiac"]["agreement"].items()
    ]
