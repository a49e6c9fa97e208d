"""The comparison as a bar chart, in colours that read on a light page and on a dark one."""

import sys
from datetime import timedelta
from pathlib import Path

from bench.compare import title
from bench.report import Report
from bench.rig import LATENCY

_LABELS = {
    "sendonce-http": "sendonce, HTTP",
    "sendonce-kafka": "sendonce, Kafka",
    "pgqueuer": "pgqueuer",
    "pgqueuer-batched": "pgqueuer, writes batched",
    "celery": "Celery on Redis",
}
_OURS, _GREY = "#2f81f7", "#768390"
_WIDTH, _LEFT, _LONGEST, _TOP, _ROW = 720, 190, 460, 40, 34


async def chart(
    report: Report,
    *,
    latency: timedelta = LATENCY,
    image: Path = Path("docs/images/throughput.svg"),
) -> None:
    """Draw the throughput that `compare` last recorded."""
    heading = title(latency)
    if not (entry := report.read().get(heading)):
        sys.exit(f"{report.file} has no figures to draw; run `compare` first.")
    rows = sorted(entry["rows"], key=lambda row: -row["median"])
    scale = _LONGEST / max(row["most"] for row in rows)
    height = _TOP + _ROW * len(rows) + 28
    shapes = [f'<text y="20" font-size="16" font-weight="600">{heading}</text>']
    for number, row in enumerate(rows):
        name, y = row["contender"], _TOP + _ROW * number
        least, middle, most = (row[each] * scale for each in ("least", "median", "most"))
        colour = _OURS if name.startswith("sendonce") else _GREY
        shapes += [
            f'<text x="{_LEFT - 10}" y="{y + 16}" text-anchor="end">{_LABELS[name]}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{middle:.0f}" height="22" rx="2" fill="{colour}"/>',
            f'<path d="M{_LEFT + least:.0f} {y + 26}H{_LEFT + most:.0f}" stroke="{colour}"/>',
            f'<text x="{_LEFT + middle + 8:.0f}" y="{y + 16}" font-weight="600">'
            f"{round(row['median'], -1):,.0f}</text>",
        ]
    note = f"Median of {entry['options']['repeats']} runs; a line spans them. {entry['machine']}."
    shapes.append(f'<text y="{height - 6}" font-size="12">{note}</text>')
    image.parent.mkdir(parents=True, exist_ok=True)
    image.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{heading}" '
        f'font-family="system-ui, sans-serif" font-size="14" fill="{_GREY}">\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )
    print(f"Drew {image}")
