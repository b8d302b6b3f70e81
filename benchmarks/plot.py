"""Draw the medians of `benchmarks.compare --json FILE`. It needs matplotlib.

python -m benchmarks.plot FILE docs/reference/performance.png
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def main(source, target):
    rows = json.loads(Path(source).read_text())
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for place, (ours, theirs) in enumerate(rows.values()):
        axes.plot([ours, theirs], [place, place], color="0.8", zorder=0)
        axes.annotate(f"{theirs / ours:.0f}x", (theirs, place), (8, -3), textcoords="offset points")
    for side, name in enumerate(("ml2core", "Neutron")):
        axes.scatter([row[side] for row in rows.values()], range(len(rows)), label=name)
    axes.set(xscale="log", xlabel="median latency, ms", yticks=range(len(rows)), yticklabels=rows)
    axes.margins(x=0.1)
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(target, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
