"""Draw docs/peers.svg from the table "Against peers" in docs/benchmarks.md, so that its figures stand in one place."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
ROW = re.compile(r"^\| (.+?) \| (.+?) \| ([\d,.]+) \| `[\w.]+` \|$", re.MULTILINE)


def chart(page: str) -> Figure:
    jobs, peers, printed = zip(*ROW.findall(page.split("## Training")[0]), strict=True)
    ratios = [float(ratio.replace(",", "")) for ratio in printed]
    figure = Figure((8.5, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.barh(
        range(len(jobs)),
        [ratio - 1 for ratio in ratios],
        left=1,
        color=["#2a6f97" if r >= 1 else "#c44536" for r in ratios],
    )
    for row, (ratio, text, peer) in enumerate(zip(ratios, printed, peers, strict=True)):
        axes.annotate(f"{text} × {peer}", (max(ratio, 1), row), (4, 0), textcoords="offset points", va="center")
    axes.set(xscale="log", xlim=(0.7, 20 * max(ratios)), ylim=(len(jobs) - 0.4, -0.6))
    axes.set_xlabel("Speed as a multiple of the peer's (one thread, AVX2)")
    axes.set_yticks(range(len(jobs)), jobs)
    axes.set_xticks([1, 10, 100, 1000], ["1", "10", "100", "1,000"])
    axes.tick_params(left=False, which="both")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "peers"})
    chart((DOCS / "benchmarks.md").read_text(encoding="utf-8")).savefig(DOCS / "peers.svg", metadata={"Date": None})
