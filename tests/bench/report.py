"""The table and the chart of docs/performance.md."""

import re
from xml.sax.saxutils import escape

from tests.support.needs import REPOSITORY

PAGE = REPOSITORY / "docs" / "performance.md"
CHART = REPOSITORY / "docs" / "images" / "speed.svg"
_COLOURS = {"hpcnode": "#1f7a5a", "HyperQueue": "#7b8fb5", "xargs": "#b5b5b5", "Slurm": "#c9965b"}


def row(finding):
    met = "met" if finding.is_met else "**missed**"
    return f"| {finding.work} | {finding.measured} | {finding.tenth} | {finding.target} | {met} |"


def write_rows(findings):
    """Put each row in place of the one for the same work."""
    text = PAGE.read_text()
    for finding in findings:
        pattern = rf"^\| {re.escape(finding.work)} \|.*$"
        text, count = re.subn(pattern, lambda _, new=finding: row(new), text, count=1, flags=re.M)
        assert count, f"{PAGE} has no row for {finding.work}"
    PAGE.write_text(text)


def _rates():
    """From the table: for each kind of work, each contender's tasks a second."""
    rate = rf"({'|'.join(_COLOURS)}) ([0-9,.]+)/s \("
    rows = re.findall(r"^\| (.*?) \| (.*?) \|", PAGE.read_text(), flags=re.M)
    # Python calls start no process, so they are not on this scale.
    races = {work: re.findall(rate, measured) for work, measured in rows if "Python" not in work}
    return {
        work: {name: float(text.replace(",", "")) for name, text in race}
        for work, race in races.items()
        if race
    }


def write_chart():
    rates = _rates()
    most = max(rate for race in rates.values() for rate in race.values())
    parts, y = ['<text x="12" y="24" font-weight="bold">Tasks a second (more is better)</text>'], 36
    for title, race in rates.items():
        y += 18
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{escape(title)}</text>')
        for name, rate in race.items():
            y += 19
            width = max(1, 470 * rate / most)
            parts += [
                f'<text x="104" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="112" y="{y - 12}" width="{width:.0f}" height="15"'
                f' fill="{_COLOURS[name]}"/>',
                f'<text x="{118 + width:.0f}" y="{y}">{rate:,.{int(rate < 30)}f}</text>',
            ]
        y += 8
    CHART.parent.mkdir(exist_ok=True)
    CHART.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + 8}" font-size="13" '
        'font-family="sans-serif">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
