"""The results of one run of the benchmarks. A ratio is only ever taken within a run."""

import json

OURS = "dsv4_stream"
PEERS = ("recipe", "renderers", "xgrammar")


class Run:
    def __init__(self):
        self.times = {}  # the best nanoseconds per unit, for each (path, workload, side)
        self.counts = []  # the results that are no timings

    @classmethod
    def read(cls, file):
        """Empty if there is no such file."""
        run = cls()
        for entry in json.loads(file.read_bytes())["benchmarks"] if file.exists() else []:
            info = entry["extra_info"]
            if info.keys() == {"path", "workload", "side", "units"}:
                run.add_time(info, entry["stats"]["min"])
            else:
                run.counts.append(info)
        return run

    def add_time(self, info, seconds):
        key, time = (info["path"], info["workload"], info["side"]), seconds * 1e9 / info["units"]
        self.times[key] = min(time, self.times.get(key, time))

    def counted(self, path):
        return [info for info in self.counts if info.get("path") == path]

    def paths(self):
        return list(dict.fromkeys(path for path, _, _ in self.times))

    def workloads(self, path):
        return list(dict.fromkeys(name for each, name, _ in self.times if each == path))

    def speed_ups(self, path, workload, side=OURS):
        """How many times as fast as the peer, and the time, for each text of a workload.

        The texts of `agent turn` are that, and those named `agent turn #...`.
        """
        return [
            (self.times[path, name, peer] / time, time)
            for name in self.workloads(path)
            if workload in (name, name.partition(" #")[0])
            and (time := self.times.get((path, name, side)))
            for peer in PEERS
            if peer != side and (path, name, peer) in self.times
        ]

    def cell(self, path, workload, side=OURS, with_time=True):
        """Such as `6.8× (110)`, or `4.9–6.8× (110–153)` for several texts."""
        found = self.speed_ups(path, workload, side)
        if not found:
            return ""
        ratios, times = zip(*found, strict=True)
        shown = f"{_span(ratios, _ratio)}×"
        return f"{shown} ({_span(times, '{:,.0f}'.format)})" if with_time else shown


def _ratio(ratio):
    return f"{ratio:.{1 if ratio >= 3 else 2 if ratio >= 0.1 else 3}f}"


def _span(values, spell):
    return "–".join(dict.fromkeys([spell(min(values)), spell(max(values))]))
