"""The measurements of a run, one JSON object to a line."""

from __future__ import annotations

import json
import os
import platform
import re
from pathlib import Path
from statistics import median
from typing import Any

import psutil

#: The data, the system and the work; then what was measured of it.
Figure = tuple[str, str, str, str]
PUBLISHED = Path(__file__).with_name("results.jsonl")


class Results:
    def __init__(self, path: Path) -> None:
        lines = map(json.loads, path.read_text().splitlines())
        self.lines: dict[tuple[str, str, str], dict[str, Any]] = {
            (line["data"], line["system"], line["work"]): line for line in lines
        }

    def figure(self, figure: Figure) -> float | None:
        value = self.lines.get(figure[:3], {}).get(figure[3])
        return median(value) if isinstance(value, list) else value

    def texts(self, work: str) -> dict[str, str]:
        """Each system's note of that name."""
        return {line["system"]: line["text"] for line in self.lines.values() if line["work"] == work}

    def add_to(self, path: Path) -> None:
        """They replace all that the file has on the same data, so that no ratio mixes two runs."""
        measured = {data for data, _, _ in self.lines if data}
        earlier = Results(path).lines if path.exists() else {}
        lines = {key: line for key, line in earlier.items() if key[0] not in measured} | self.lines
        path.write_text("".join(f"{json.dumps(line)}\n" for line in lines.values()))


def machine() -> str:
    processor = platform.machine()
    if platform.system() == "Linux":
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        processor = model[1] if model else processor
    memory = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores ({processor}), {memory:.0f} GiB, Python {platform.python_version()}"
