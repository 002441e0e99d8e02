"""Draws the medians that side_by_side.py wrote. It needs matplotlib.

python -m benchmarks.speed.chart medians.json docs/images/speed.svg
"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

LABELS = {"int8": "Promptmill int8", "bf16": "Promptmill bf16", "openvino": "OpenVINO GenAI", "llama.cpp": "llama.cpp"}
OURS, THEIRS = "#2563eb", "#9ca3af"


def main() -> None:
    medians = json.loads(Path(sys.argv[1]).read_text())
    pyplot.rcParams.update({"svg.fonttype": "none", "font.size": 10})
    figure, panels = pyplot.subplots(1, len(medians), figsize=(11, 2.2), sharey=True, layout="constrained")
    for panel, (workload, rates) in zip(panels, medians.items(), strict=True):
        best = {engine.split()[0]: rates[engine] for engine in sorted(rates, key=rates.get)}  # of an engine's settings
        shown = {label: best[engine] for engine, label in reversed(LABELS.items()) if engine in best}
        colours = [OURS if label.startswith("Promptmill") else THEIRS for label in shown]
        panel.bar_label(panel.barh(list(shown), list(shown.values()), color=colours), fmt="{:,.0f}", padding=3)
        panel.set(xticks=[], xlim=(0, 1.35 * max(shown.values())))
        panel.set_title(workload, loc="left", fontweight="bold")
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(left=False)
    figure.supxlabel("Generated tokens a second, or rows for label. Each panel has its own scale.", fontsize=9)
    figure.savefig(sys.argv[2], metadata={"Date": None})


if __name__ == "__main__":
    main()
