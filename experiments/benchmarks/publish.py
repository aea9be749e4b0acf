"""The benchmark's results as a table and a chart."""

import re
from pathlib import Path

from harness import OURS

DOCS = Path(__file__).parents[2] / "docs"
# Peers in a process of their own.
ELSEWHERE = ("adelie", "glmnet", "cv.glmnet", "clm", "polr", "clogit", "statsmodels script")
HEADER = """| job | jaxlogit | fastest peer | ratio | goal | first call (peer) | memory (peer) |
|---|---|---|---|---|---|---|"""


def against_fastest(result):
    contenders = result["contenders"]
    peers = {name: row for name, row in contenders.items() if name != OURS and "warm" in row}
    name = min(peers, key=lambda name: peers[name]["warm"])
    return contenders[OURS], name, peers[name]


def seconds(value):
    return f"{value:.3g} s" if value >= 0.9995 else f"{value * 1e3:.3g} ms"


def table(results):
    lines = [HEADER]
    for result in results:
        ours, name, peer = against_fastest(result)
        ratio = peer["warm"] / ours["warm"]
        goal = f"{result['goal']:g}x" + (", missed" if ratio < result["goal"] else "")
        memory = f"{ours['memory_mb']} MB"
        if name.startswith(ELSEWHERE):
            memory = "" if name == "statsmodels script" else memory
        else:
            memory += f" ({peer['memory_mb']} MB)"
        lines.append(
            f"| {result['title']} | {seconds(ours['warm'])} | {seconds(peer['warm'])}, {name} "
            f"| **{ratio:.2g}x** | {goal} | {seconds(ours['first'])} ({seconds(peer['first'])}) "
            f"| {memory} |"
        )
    return "\n".join(lines)


def chart(results):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.2 + 0.24 * len(results)), layout="constrained")
    axes, labels = figure.subplots(), []
    for place, result in enumerate(results):
        ours, name, peer = against_fastest(result)
        warm, first = peer["warm"] / ours["warm"], peer["first"] / ours["first"]
        bar = axes.barh(place, warm - 1, 0.6, left=1, color="#0072b2" if warm > 1 else "#d55e00")
        (dot,) = axes.plot(
            max(first, 0.11), place, "o" if first > 0.11 else "<", color="#222", ms=4
        )
        axes.annotate(
            f"{warm:.2g}x  {name.partition(',')[0]}",
            (max(warm, first, 1), place),
            (6, 0),
            textcoords="offset points",
            va="center",
            fontsize=8,
        )
        labels.append(result["title"])
        if place == 0:
            handles = [bar, dot]
    axes.set(xscale="log", xlim=(0.1, 600), ylim=(len(results) - 0.4, -0.6))
    axes.set_xticks([0.1, 0.3, 1, 3, 10, 30], ["≤ 0.1x", "0.3x", "1x", "3x", "10x", "30x"])
    axes.set_yticks(range(len(results)), labels, fontsize=9)
    axes.axvline(1, color="#222", linewidth=0.8)
    axes.set_xlabel("times faster than the fastest peer, at equal accuracy")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        handles, ["warm", "first call, with compiling"], loc="outside upper right", ncols=2
    )
    return figure


def to_docs(results):
    page = DOCS / "benchmarks.md"
    old = re.escape(HEADER) + r"\n(\|.*\n)*"
    page.write_text(re.sub(old, table(results) + "\n", page.read_text()))
    races = [each for each in results if each["goal"] >= 1]  # the others only limit a cost
    chart(races).savefig(DOCS / "images" / "benchmark.png", dpi=110)
