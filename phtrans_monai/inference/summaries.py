"""The tables and the review page, which are written once at the end from the journal of a folder."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..base.files import write_csv
from ..base.page import write_page
from .cardiac import Frame, write_cardiac_function
from .extras import FRAME_FILES, case_name
from .quality import Assessment
from .results import Result, ResultsFolder

QUALITY, REVIEW = "quality.csv", "review.html"
QUALITY_COLUMNS = ("case", "flags", "score", "confidence", "agreement", "corrected", "source")

Row = dict[str, Any]


def write_summaries(folder: ResultsFolder) -> None:
    """Sum up every result in the folder, whichever run made it. Those of a scan that has since failed are left out."""
    with folder.summarising() as staging:
        failures = folder.failures()
        results = {mask: result for mask, result in sorted(folder.results().items()) if result.source not in failures}
        ranking = _ranking(results, failures)
        lines = [row | {"flags": " ".join(row["flags"])} for row in ranking]
        write_csv(staging / QUALITY, [QUALITY_COLUMNS, *(map(line.get, QUALITY_COLUMNS) for line in lines)])
        for kind in ("volumes", "cup_to_disc"):
            _write_table(staging / f"{kind}.csv", _frame_rows(results.values(), kind))
        write_cardiac_function(staging / "cardiac_function.csv", _heart_frames(results.values()))
        if any(row.get("overlay") for row in ranking):
            write_page(staging / REVIEW, Path(__file__).with_name("review.html.j2"), rows=ranking)


def _ranking(results: Mapping[Path, Result], failures: Mapping[str, list[str]]) -> list[Row]:
    """Return a row for each scan, worst first: those that failed, then the flagged, the sound and the corrected."""
    rows: list[Row] = [
        {"case": case, "flags": [f"Not segmented: {' '.join(cause.split())}"], "source": source}
        for source, (case, cause) in sorted(failures.items())
    ]
    assessments = {mask: Assessment(**result.quality) for mask, result in results.items()}
    for mask in sorted(results, key=lambda mask: assessments[mask].order()):
        result, frame = results[mask], assessments[mask].frame or next(iter(results[mask].frames), "")
        overlay = FRAME_FILES["overlay"].format(frame) if "overlay" in result.extras else None
        about = {"case": case_name(mask), "corrected": ", ".join(result.corrections), "source": result.source}
        rows.append(vars(assessments[mask]) | about | {"overlay": overlay})
    return rows


def _frame_rows(results: Iterable[Result], kind: str) -> list[Row]:
    def cells(frame: Row) -> Row:
        if kind == "volumes":
            return {f"{label} ({frame['unit']})": volume for label, volume in frame[kind].items()}
        return frame.get(kind, {})

    wanted = [result for result in results if kind in result.extras]
    return [
        {"case": name, **cells(frame), "source": result.source}
        for result in wanted
        for name, frame in result.frames.items()
    ]


def _heart_frames(results: Iterable[Result]) -> list[Frame]:
    return [
        Frame(name, result.source, frame["volumes"])
        for result in results
        for name, frame in result.frames.items()
        if frame["unit"] == "ml"
    ]


def _write_table(path: Path, rows: list[Row]) -> None:
    """Masks of several models may share a folder, so the columns are those that any row has."""
    columns = sorted({column: None for row in rows for column in row}, key="source".__eq__)
    if rows:
        write_csv(path, [columns, *(map(row.get, columns) for row in rows)])
