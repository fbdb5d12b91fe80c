"""Prints the results of `make bench` as Markdown for the docs, and can draw them."""

import argparse
from pathlib import Path

from runs import Run
from tables import SECTIONS, TURN, Runs, every_time


def draw(compiled, pure, file):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    workloads = {
        "prose, English": "English prose",
        "prose, Chinese": "Chinese prose",
        "agent turn": "the worst agent turn",
        "write_file 4k": "write_file 4k",
    }
    paths = ("text to events", "text to Chat SSE", f"{TURN}ids to Chat SSE")
    figure = Figure(figsize=(10, 3), layout="constrained")
    for axes, path in zip(figure.subplots(1, 3, sharex=True, sharey=True), paths, strict=True):
        for shift, label, run in ((-0.2, "compiled", compiled), (0.2, "pure Python", pure)):
            ratios = [min(run.speed_ups(path, workload))[0] for workload in workloads]
            bars = axes.barh([row + shift for row in range(len(ratios))], ratios, 0.38, label=label)
            axes.bar_label(bars, fmt="%.1f×", padding=3)
        axes.axvline(1, color="grey", linestyle=":", zorder=0)
        axes.set(title=path, xlabel="times as fast as deepseek-recipe")
        axes.set_yticks(range(len(workloads)), workloads.values())
        axes.margins(x=0.2)
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--chart", type=Path)
    options.add_argument("--all", action="store_true", help="also list every single timing")
    given = options.parse_args()
    runs = Runs(*(Run.read(given.folder / f"{name}.json") for name in Runs._fields))
    for section in SECTIONS:
        if paragraphs := [each for each in section(runs) if each]:
            print(f"## {section.__doc__}", *paragraphs, sep="\n\n", end="\n\n")
    if given.all:
        for name, run in runs._asdict().items():
            print(every_time(run, run.paths(), name), end="\n\n")
    if given.chart:
        draw(runs.compiled, runs.pure, given.chart)


if __name__ == "__main__":
    main()
