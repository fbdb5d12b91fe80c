"""The tables and figures of docs/speed.md and the README, as Markdown.

Each section is a function of the three runs, which yields its paragraphs.
"""

import json
from typing import NamedTuple

from runs import OURS, PEERS, Run

AWKWARD_SIZES = (200, 2000)
SGLANG = "SGLang's text detectors"
SIDE_NAMES = {
    "recipe": "deepseek-recipe",
    "vLLM": "vLLM's parser",
    "dsv4_stream in vLLM": "Our plugin in vLLM",
    SGLANG: SGLANG,
    "dsv4_stream in SGLang": "Our plugin in SGLang",
}
WORKLOADS = {
    "prose, English": "English prose",
    "prose, Chinese": "Chinese prose",
    "agent turn": "Agent turns",
    "write_file 4k": "`write_file` 4k",
    "write_file 200k": "`write_file` 200k",
}
PARSING = ["text to events", "ids to events", "whole to events", "whole to message"]
PARSING += [f"text to {protocol} SSE" for protocol in ("Chat", "Messages", "Responses")]
TURN = "a turn, "
FEATURES = ["content", "an id", "a fork and a feed"]
PROMPTS = ["body to ids", "render", "bridge", "encode"]
COUNTS = ["damage", "score", "memory", "guard steps", "repair"]


class Runs(NamedTuple):
    compiled: Run
    pure: Run
    engines: Run  # compiled, in the engines' environment


def table(header, rows):
    """Without the rows that have no figure. A first cell that repeats is left blank."""
    lines, last = [], None
    for first, *rest in [row for row in rows if any(row[1:])]:
        lines.append(["" if first == last else first, *rest])
        last = first
    if not lines:
        return ""
    head, *body = ["|" + "".join(map(_cell, line)) for line in [header, *lines]]
    return "\n".join([head, "|---" * len(header) + "|", *body])


def _cell(text):
    return f" {text} |" if text else " |"


def _share(count, total):
    share = 100 * count / total
    # Only all is 100%, and only none is 0.
    digits = 0 if 10 <= share < 99.5 or count == total else 1 if 1 <= share < 10 else 2
    return f"{share:.{digits}f}%" if count else "0"


def _verdicts(info):
    wrong, kept, lost = (info.get(verdict, 0) for verdict in ("wrong", "kept", "lost"))
    return " / ".join(_share(count, wrong + kept + lost) for count in (wrong, kept))


def recovery(runs):
    """Recovery: turns with a wrong call / turns with all their calls kept"""
    counts = runs.compiled.counted("damage") + runs.engines.counted("damage")
    cells = {(info["workload"], info["side"]): _verdicts(info) for info in counts}
    names, sides = (list(dict.fromkeys(key[at] for key in cells)) for at in (0, 1))
    yield table(
        ["Input", *(SIDE_NAMES.get(side, side) for side in sides)],
        [[n.capitalize(), *(cells.get((n, side), "not run") for side in sides)] for n in names],
    )
    if scores := runs.compiled.counted("score") + runs.engines.counted("score"):
        passed = [f"{SIDE_NAMES.get(i['side'], i['side'])} {i['right']}" for i in scores]
        yield f"Passed, of {scores[0]['of']} fault vectors: {', '.join(passed)}."


def _by_workload(run, rows):
    """Each row is a title, a path and a side. A workload that none of them has is left out."""
    names = [n for n in WORKLOADS if any(run.cell(path, n, side) for _, path, side in rows)]
    return table(
        ["Path", *(WORKLOADS[name] for name in names)],
        [[title, *(run.cell(path, name, side) for name in names)] for title, path, side in rows],
    )


def _for_both_builds(runs, rows):
    for title, run in (("Compiled", runs.compiled), ("Pure Python", runs.pure)):
        yield _by_workload(run, rows).replace("Path", title, 1)


def parsing(runs):
    """Parsing: times as fast as deepseek-recipe (ns per token)"""
    yield from _for_both_builds(runs, [(path, path, OURS) for path in PARSING])
    times = runs.compiled.times
    if floor := times.get(("text to events", "prose, English", "floor")):
        yield f"A Python function that only returns one new event takes {floor:.0f} ns."
    for tools in runs.compiled.workloads("new parser"):
        yield f"Making a parser with {tools} takes {times['new parser', tools, OURS] / 1e3:.1f} µs."
    for info in runs.compiled.counted("memory"):
        yield f"A value of {info['workload']} takes {info['MB']} MB at its peak."


def turns(runs):
    """A turn: times as fast as deepseek-recipe (ns per token)"""
    paths = [path for path in runs.compiled.paths() if path.startswith(TURN)]
    rows = [(path.removeprefix(TURN), path, OURS) for path in paths]
    rows += [(f"{title}, with whole calls", path, "whole calls") for title, path, _ in rows]
    yield from _for_both_builds(runs, rows)


def awkward_input(runs):
    """Awkward input: how many times as long ten times the input takes"""
    small, large = map(str, AWKWARD_SIZES)
    growths = [
        (10 * run.times[path, name, large] / run.times[path, name, small], name, f"{path}, {build}")
        for build, run in (("compiled", runs.compiled), ("pure Python", runs.pure))
        for path in ("awkward, streamed", "awkward, whole")
        for name in run.workloads(path)
    ]
    if growths:
        yield f"The worst five timings, on {len({name for _, name, _ in growths})} inputs:"
    worst = sorted(growths, reverse=True)[:5]
    yield table(["Input", "How", "Growth"], [[name, how, f"{by:.1f}×"] for by, name, how in worst])


def features(runs):
    """What a feature costs: a multiple of our own time without it (ns per token)"""

    def cost(run, path, name):
        time = run.times.get((path, name, "with"))
        return f"{time / run.times[path, name, 'without']:.2f}× ({time:,.0f})" if time else ""

    yield table(
        ["Path", "Workload", "Compiled", "Pure Python"],
        [
            [path, name, cost(runs.compiled, path, name), cost(runs.pure, path, name)]
            for path, name, side in runs.compiled.times
            if side == "with"
        ],
    )


def engines(runs):
    """Inside the engines: text to events, times as fast as deepseek-recipe (ns per token)"""
    rows = [(title, "text to events", side) for side, title in SIDE_NAMES.items()]
    yield _by_workload(runs.engines, rows).replace("Path", "Parser", 1)


def prompts(runs):
    """Prompts: times as fast as the peer (ns per message, or per call for bridge)"""
    yield table(
        ["Path", "Workload", "Compiled", "Pure Python", "Compiled, `tokenizers` 0.23"],
        [
            [path, name, *(run.cell(path, name) for run in runs)]
            for path in PROMPTS
            for name in runs.compiled.workloads(path)
        ],
    )


def guard_passes(runs):
    """The guard: forward passes (how many times fewer)"""

    def row(name, steps):
        tokens = steps["plain"]
        passes = [steps[how] for how in ("guard", "lookup", "both")]
        cells = [f"{count:,} ({tokens / count:.2f}×)" for count in passes]
        # A long turn repeats one text, which would flatter lookup.
        return [name, f"{tokens:,}", cells[0], *(cells[1:] if name == "agent turn" else ["", ""])]

    yield table(
        ["Turn", "Tokens", "Passes with forced ids", "With n-gram lookup", "With both"],
        [row(info["workload"], info["steps"]) for info in runs.compiled.counted("guard steps")],
    )


def guard_costs(runs):
    """The guard beside xgrammar"""
    run = runs.engines

    def cell(path, name, unit, sides=(OURS, "xgrammar")):
        times = [run.times[path, name, side] / {"ms": 1e6, "µs": 1e3}[unit] for side in sides]
        shown = [f"{time:,.{2 if time < 1 else 1 if time < 10 else 0}f}" for time in times]
        return f"{' / '.join(shown)} {unit}"

    counts = run.workloads("guard, step")
    rows = {
        "Building, less the one-time index of the tokenizer": ("guard, build", "ms"),
        "A step": ("guard, step", "µs"),
        "Our step in a new guard's first turn, which fills its caches": (
            *("guard, step", "µs"),
            [f"{OURS}, first turn"],
        ),
    }
    yield table(
        ["Ours / xgrammar", *counts],
        [[title, *(cell(path, n, *how) for n in counts)] for title, (path, *how) in rows.items()],
    )
    path = "guard, batch"
    yield table(
        ["A step of a batch", "Ours / xgrammar", "Times as fast"],
        [
            [name, cell(path, name, "ms"), run.cell(path, name, with_time=False)]
            for name in run.workloads(path)
        ],
    )


def repair(runs):
    """What repair adds to the SDK's time for a chunk"""

    def cells(run):
        return {
            info["workload"]: f"{info['ratio']:.1%} ({info['repair_microseconds']:.1f} µs)"
            for info in run.counted("repair")
        }

    compiled, pure = cells(runs.compiled), cells(runs.pure)
    yield table(
        ["Reply", "Compiled", "Pure Python"],
        [[name, cell, pure.get(name, "")] for name, cell in compiled.items()],
    )


def readme(runs):
    """The README's table of speed"""
    paths = {
        "Text to events": "text to events",
        "Text to a Chat Completions stream": "text to Chat SSE",
        "Ids to that stream, through `request.turn()`": f"{TURN}ids to Chat SSE",
    }
    names = ["prose, English", "agent turn", "write_file 4k"]
    yield table(
        ["Path", "Prose", "Turns of three calls", "Writing a file"],
        [
            [title, *(runs.compiled.cell(path, name, with_time=False) for name in names)]
            for title, path in paths.items()
        ],
    )


def others(runs):
    """Results that no table above has"""
    shown = (*PARSING, *FEATURES, *PROMPTS, TURN, "new parser", "awkward, ", "guard, ")
    for title, run in runs._asdict().items():
        yield every_time(run, [path for path in run.paths() if not path.startswith(shown)], title)
        yield from (json.dumps(info) for info in run.counts if info.get("path") not in COUNTS)


def every_time(run, paths, title="Path"):
    """Each timing in a row of its own, with no ranges."""

    def ratio(path, name, side):
        peers = [run.times.get((path, name, peer)) for peer in PEERS if peer != side]
        return "".join(f"{peer / run.times[path, name, side]:.2f}×" for peer in peers if peer)

    return table(
        [title, "Workload", "Side", "ns", "Times as fast as the peer"],
        [[*key, f"{time:,.0f}", ratio(*key)] for key, time in run.times.items() if key[0] in paths],
    )


SECTIONS = [
    *(recovery, parsing, turns, awkward_input, features, engines, prompts),
    *(guard_passes, guard_costs, repair, readme, others),
]
