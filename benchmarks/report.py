"""Prints the ratios of a `make bench` run, and can draw them."""

import argparse
import json
from pathlib import Path

OURS = "dsv4_stream"
VERDICTS = ("kept", "lost", "wrong")
AWKWARD_SIZES = (400, 4000)


def keep_best(times, info, seconds):
    key, time = (info["path"], info["workload"], info["side"]), seconds * 1e9 / info["units"]
    times[key] = min(time, times.get(key, time))


def ratios_of_one_run(times):
    return "\n".join(
        f"{path:46} {workload:18} {side:14} {shown}"
        for path, workload, side in times
        for peer in ("recipe", "renderers", "xgrammar")
        if side != peer and (shown := cell(times, path, workload, side, peer))
    )


def read_run(path):
    """The best nanoseconds per unit for each (path, workload, side), and what is no time."""
    times, counts = {}, []
    for entry in json.loads(path.read_bytes())["benchmarks"] if path.exists() else []:
        info = entry["extra_info"]
        if "units" in info and not info.keys() & {"steps", "ratio"}:
            keep_best(times, info, entry["stats"]["min"])
        else:
            counts.append(info)
    return times, counts


def speed_up(times, path, workload, side=OURS, peer="recipe"):
    """How many times as fast as the peer, in the same run."""
    return times[path, workload, peer] / times[path, workload, side]


def cell(times, path, workload, side=OURS, peer="recipe"):
    if not {(path, workload, side), (path, workload, peer)} <= times.keys():
        return ""
    ratio = speed_up(times, path, workload, side, peer)
    digits = 1 if ratio >= 3 else 2 if ratio >= 0.1 else 3
    return f"{ratio:.{digits}f}× ({times[path, workload, side]:,.0f})"


def cost(times, path, workload):
    time = times[path, workload, "with"]
    return f"{time / times[path, workload, 'without']:.2f}× ({time:,.0f})"


def print_table(header, rows):
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in [header, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print()


def print_counts(counts):
    def verdicts(info):
        total = sum(info.get(each, 0) for each in VERDICTS)
        return f"{info.get('wrong', 0) / total:.1%} / {info.get('kept', 0) / total:.0%}"

    damage = {(i["workload"], i["side"]): verdicts(i) for i in counts if i["path"] == "damage"}
    names, sides = (list(dict.fromkeys(key[at] for key in damage)) for at in (0, 1))
    print("Turns with a wrong call / turns with all their calls kept.\n")
    print_table(
        ["Input", *sides],
        [[name, *(damage.get((name, side), "") for side in sides)] for name in names],
    )
    for line in dict.fromkeys(json.dumps(info) for info in counts if info["path"] != "damage"):
        print(line)
    print()


def print_report(compiled, pure, engines):
    print("Times as fast as the peer, and in brackets ns per token (per message for a prompt).\n")
    print_table(
        ["Path", "Workload", "Peer, ns", "Compiled", "Pure Python"],
        [
            [path, workload, f"{peer} {time:,.0f}"]
            + [cell(run, path, workload, OURS, peer) for run in (compiled, pure)]
            for (path, workload, peer), time in compiled.items()
            if peer in ("recipe", "renderers")
        ],
    )

    print("In the engines' environment, which has tokenizers 0.23.\n")
    print_table(
        ["Path", "Workload", "Side", "Peer", "Times as fast"],
        [
            [path, workload, side, peer, shown]
            for path, workload, side in engines
            for peer in ("recipe", "renderers", "xgrammar")
            if side != peer and (shown := cell(engines, path, workload, side, peer))
        ],
    )

    print("What a feature costs, as a multiple of our own time without it.\n")
    print_table(
        ["Path", "Workload", "Compiled", "Pure Python"],
        [
            [path, workload, cost(compiled, path, workload), cost(pure, path, workload)]
            for path, workload, side in compiled
            if side == "with"
        ],
    )

    small, large = map(str, AWKWARD_SIZES)
    print("Awkward input: how many times as long ten times the input takes.\n")
    kinds = [(run, f"awkward, {how}") for run in (compiled, pure) for how in ("streamed", "whole")]
    names = dict.fromkeys(name for path, name, _ in compiled if path.startswith("awkward"))
    growth = [
        [
            name,
            *(f"{10 * run[path, name, large] / run[path, name, small]:.1f}" for run, path in kinds),
        ]
        for name in names
    ]
    print_table(
        ["Input", "compiled, streamed", "compiled, whole", "pure, streamed", "pure, whole"], growth
    )

    floor = "text to events", "prose, English", "floor"
    print(
        f"A function that returns one event: {compiled[floor]:.0f} ns, {pure[floor]:.0f} ns pure."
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
        ("text to events", "text to Chat SSE"),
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
    compiled, counts = read_run(given.folder / "compiled.json")
    pure, _ = read_run(given.folder / "pure.json")
    engines, engine_counts = read_run(given.folder / "engines.json")
    print_counts(counts + engine_counts)
    print_report(compiled, pure, engines)
    if given.chart:
        draw(compiled, pure, given.chart)


if __name__ == "__main__":
    main()
