"""Prints the ratios of a `make bench` run, and can draw them."""

import argparse
import json
from pathlib import Path

OURS = "dsv4_stream"


def read_run(path):
    """The best nanoseconds per unit for each (path, workload, side), and the scores."""
    times, scores = {}, {}
    for entry in json.loads(path.read_bytes())["benchmarks"] if path.exists() else []:
        info = entry["extra_info"]
        if info["path"] == "score":
            scores[info["side"]] = f"{info['right']} of {info['of']}"
        else:
            key = info["path"], info["workload"], info["side"]
            times[key] = entry["stats"]["min"] * 1e9 / info["units"]
    return times, scores


def speed_up(times, path, workload, side=OURS):
    """How many times as fast as recipe, in the same run."""
    return times[path, workload, "recipe"] / times[path, workload, side]


def cell(times, path, workload, side=OURS):
    if (path, workload, side) not in times:
        return ""
    ratio = speed_up(times, path, workload, side)
    digits = 1 if ratio >= 3 else 2 if ratio >= 0.1 else 3
    return f"{ratio:.{digits}f}× ({times[path, workload, side]:,.0f})"


def print_table(header, rows):
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in [header, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print()


def print_report(compiled, pure, engines, scores):
    peers = list(dict.fromkeys(side for _, _, side in engines if side != "recipe"))
    rows = [
        [path, workload, f"{time:,.0f}", cell(compiled, path, workload), cell(pure, path, workload)]
        + [cell(compiled, path, workload, "floor")]
        + [cell(engines, path, workload, peer) for peer in peers]
        for (path, workload, side), time in compiled.items()
        if side == "recipe"
    ]
    print(
        "Times as fast as deepseek-recipe, and in brackets ns per token (per message to encode).\n"
    )
    print_table(
        ["Path", "Workload", "recipe, ns", "compiled", "pure Python", "floor", *peers], rows
    )

    print("Fault vectors parsed as expected. The vectors follow this library's own rules.\n")
    print_table(list(scores), [list(scores.values())])

    print("Awkward input: how many times as long ten times the input takes.\n")
    kinds = [(run, f"awkward, {how}") for run in (compiled, pure) for how in ("streamed", "whole")]
    names = dict.fromkeys(name for path, name, _ in compiled if path.startswith("awkward"))
    growth = [
        [
            name,
            *(
                f"{10 * run[path, name, '20000'] / run[path, name, '2000']:.1f}"
                for run, path in kinds
            ),
        ]
        for name in names
    ]
    print_table(
        ["Input", "compiled, streamed", "compiled, whole", "pure, streamed", "pure, whole"], growth
    )

    for key in [key for key in compiled if key[0] == "new parser"]:
        costs = f"{compiled[key] / 1000:.1f} µs compiled, {pure[key] / 1000:.1f} µs pure"
        print(f"A new parser with {key[1]}: {costs}.")


def draw(compiled, pure, file):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    workloads = ["prose, English", "prose, Chinese", "agent turn", "write_file 4k"]
    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, path in zip(
        figure.subplots(1, 2, sharex=True, sharey=True),
        ("text to events", "text to SSE"),
        strict=True,
    ):
        for shift, label, times in ((-0.2, "compiled", compiled), (0.2, "pure Python", pure)):
            ratios = [speed_up(times, path, workload) for workload in workloads]
            bars = axes.barh([row + shift for row in range(len(ratios))], ratios, 0.38, label=label)
            axes.bar_label(bars, fmt="%.1f×", padding=3)
        axes.axvline(1, color="grey", linestyle=":", zorder=0)
        axes.set(title=path, xlabel="times as fast as deepseek-recipe")
        axes.set_yticks(range(len(workloads)), workloads)
        axes.margins(x=0.12)
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--chart", type=Path)
    given = options.parse_args()
    compiled, scores = read_run(given.folder / "compiled.json")
    pure, _ = read_run(given.folder / "pure.json")
    engines, engine_scores = read_run(given.folder / "engines.json")
    print_report(compiled, pure, engines, scores | engine_scores)
    if given.chart:
        draw(compiled, pure, given.chart)


if __name__ == "__main__":
    main()
