"""Measurements as Markdown tables, and the chart of the README."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.results import Figure, Results
from benchmarks.targets import (
    ON_4_0,
    OURS,
    SCALE_STEPS,
    UNCOMPRESSED,
    Target,
    cluster_targets,
    targets,
    without_spark,
)

_PEERS = ("Java Paimon", "Delta", "Iceberg")
_ALL_PEERS = {
    *_PEERS,
    "Spark Parquet",
    "deltalake",
    "Lance",
    "Lance, zstd",
    "pypaimon",
    "pypaimon, Rust",
    "webdataset",
}
_WORKS = {
    "backfill": "Backfill with a Python function",
    "update": "UPDATE",
    "merge 100%": "MERGE of every row",
    "merge 1%": "MERGE of 1% of the rows",
    "scan 2": "Scan of 2 columns",
}
_CHARTED = ("backfill", "update", "merge 100%")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3g}"


def _shown(results: Results, figure: Figure) -> str:
    value = results.figure(figure)
    if value is None:
        return ""
    return f"{_number(value)} s" if figure[3] == "seconds" else _number(value)


def _ratio_rows(results: Results, wanted: Iterable[Target]) -> Iterator[list[str]]:
    for target in wanted:
        top = results.figure(target.top)
        bottom = results.figure(target.bottom)
        if top is None or not bottom:
            continue
        ratio = top / bottom
        figures = f"{_shown(results, target.top)} / {_shown(results, target.bottom)}"
        goal = ""
        verdict = ""
        if target.limit is not None:
            goal = f"{'≥' if target.at_least else '≤'} {target.limit}"
            is_met = ratio >= target.limit if target.at_least else ratio <= target.limit
            verdict = "met" if is_met else "**missed**"
        yield [target.top[0], target.label, figures, f"{_number(ratio)}×", goal, verdict]


def _ratios_to_peers(results: Results) -> str:
    def is_ours_and_a_peers(target: Target) -> bool:
        systems = {target.top[1], target.bottom[1]}
        return bool(systems & _ALL_PEERS) and any(each.startswith(OURS) for each in systems)

    rows = _ratio_rows(results, filter(is_ours_and_a_peers, targets()))
    return _table(["Data", "Comparison", "Medians", "Ratio"], (row[:4] for row in rows))


def targets_table(results: Results) -> str:
    return _table(["Data", "Comparison", "Medians", "Ratio", "Target", ""], _ratio_rows(results, targets()))


def _seconds(results: Results, title: str, data: str, systems: Sequence[str]) -> str:
    rows = (
        [name, *(_shown(results, (data, system, work, "seconds")) for system in systems)]
        for work, name in _WORKS.items()
    )
    return _table([title, *systems], (row for row in rows if any(row[1:])))


def _machines(results: Results) -> str:
    """Each with the systems and topics that ran on it, if there are several."""
    parts: dict[str, list[str]] = {}
    for part, machine in results.texts("machine").items():
        parts.setdefault(machine, []).append(part)
    if len(parts) == 1:
        return next(iter(parts))
    return ", and on ".join(f"{machine} ({', '.join(own)})" for machine, own in parts.items())


def _at_scale(results: Results) -> str:
    rows = _ratio_rows(results, cluster_targets())
    cluster = _table(["On a cluster", "Measured", "Ratio"], (row[1:4] for row in rows))

    def both(step: str, work: str, measure: str, unit: int = 1) -> str:
        figures = (
            results.figure(("scale", OURS, f"{step}, {size} {work}", measure)) for size in ("few", "many")
        )
        return " → ".join(f"{(each or 0) / unit:,.0f}" for each in figures)

    steps = (
        [
            step,
            both(step, "rows", "memory", 10**6),
            both(step, "rows", "worker_memory", 10**6),
            both(step, "files, requests", "value"),
            both(step, "files, bytes read", "value", 10**3),
        ]
        for step in SCALE_STEPS
    )
    header = ["At ten times the size", "Driver, MB", "Worker, MB", "Requests", "Read, kB"]
    return f"{cluster}\n\n{_table(header, steps)}"


def sections(results: Results) -> dict[str, str]:
    """The parts of the performance page that follow from the measurements."""
    on_spark = _seconds(results, "On Spark", "wide", (OURS, ON_4_0, *_PEERS))
    local = _seconds(
        results,
        "Without Spark",
        without_spark("wide"),
        (OURS, "Lance, zstd", UNCOMPRESSED, "Lance", "pypaimon", "pypaimon, Rust"),
    )
    versions = "; ".join(f"{system}: {text}" for system, text in results.texts("version").items())
    return {
        "headline": f"{on_spark}\n\n{local}",
        "setting": f"Measured on {_machines(results)}. {versions}.",
        "scale": _at_scale(results),
        "ratios": _ratios_to_peers(results),
    }


def chart(results: Results) -> str:
    """Seconds to change one column of the wide table, as horizontal bars."""
    works = {work: _WORKS[work] for work in _CHARTED}
    times = {(w, s): results.figure(("wide", s, w, "seconds")) or 0 for w in works for s in (OURS, *_PEERS)}
    scale = 430 / max(times.values())
    y = 30
    shapes = [
        '<text x="12" y="22" font-weight="bold">Changing one column of a 2 GB table: seconds, lower is better</text>'
    ]
    for work, title in works.items():
        y += 26
        shapes.append(f'<text x="12" y="{y}" font-weight="bold" fill="#555">{title}</text>')
        for system in (OURS, *_PEERS):
            y += 20
            width, colour = max(times[work, system] * scale, 1), "#1a73e8" if system == OURS else "#b0b7c0"
            shapes.append(f'<text x="112" y="{y}" text-anchor="end">{system}</text>')
            shapes.append(f'<rect x="120" y="{y - 12}" width="{width:.1f}" height="15" fill="{colour}"/>')
            shapes.append(f'<text x="{126 + width:.1f}" y="{y}">{_number(times[work, system])}</text>')
    frame = f'xmlns="http://www.w3.org/2000/svg" width="610" height="{y + 16}" font-family="sans-serif" font-size="13"'
    return "\n".join(
        [f"<svg {frame}>", '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"]
    )


def rendered(page: str, parts: Mapping[str, str]) -> str:
    """The page, with each section between its two marks."""
    for name, text in parts.items():
        before, after = re.split(rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", page, maxsplit=1)
        page = f"{before}\n{text}\n\n{after}"
    return page


def publish(results: Results, root: Path) -> None:
    pages = {
        "docs/performance.md": sections(results),
        "benchmarks/README.md": {"targets": targets_table(results)},
    }
    for name, parts in pages.items():
        (root / name).write_text(rendered((root / name).read_text(), parts))
    (root / "docs" / "performance.svg").write_text(chart(results))
