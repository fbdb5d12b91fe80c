"""How many loops `LoopWatch` catches, and how many false alarms it gives, beside vLLM's rule.

It needs vLLM. Run it as `PYTHONPATH=tests python benchmarks/loops.py FOLDER...`, with folders that
hold real text.
"""

import argparse
import itertools
import json
import random
import re
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from real_tokenizer import encode
from reasonings import HEALTHY, LOOPS, Writer, prose, take
from vllm.sampling_params import RepetitionDetectionParams
from vllm.v1.core.sched.utils import check_sequence_repetition

from dsv4_stream import COMPILED, LoopWatch

# vLLM has no default. The second setting needs 512 ids that repeat, so it is the more careful.
SETTINGS = {
    "vLLM, 1-32 ids 8 times": RepetitionDetectionParams(32, 1, 8),
    "vLLM, 128-1024 ids 4 times": RepetitionDetectionParams(1024, 128, 4),
}
KINDS = {
    "Prose and Markdown": ".md .rst .txt",
    "Code": ".py .js .ts .h",
    "JSON and YAML": ".json .jsonl .yaml .yml",
    "Tables and logs": ".csv .tsv .dat .log",
}
IN_TIME = 16_000
LONGEST = 200_000  # characters that are read of one file
SAMPLE = 7_000_000  # characters of each kind that are given to vLLM's rule too
SEEDS = range(1000, 1040)  # not those of the tests


def vllm_ends(ids, setting):
    """Asking vLLM after each id would take hours, so numpy finds the place and vLLM confirms it."""
    array = np.array(ids, dtype=np.int32)
    for size in range(setting.min_pattern_size, setting.max_pattern_size + 1):
        repeats = (array[size:] == array[:-size]).tobytes()
        start = repeats.find(b"\1" * size * (setting.min_count - 1))
        if start >= 0:
            assert check_sequence_repetition(ids[: start + size * setting.min_count], setting)
            return True
    assert not check_sequence_repetition(ids, setting)
    return False


def compare(title, groups):
    print(f"\n| {title} | Texts | MB | LoopWatch | {' | '.join(SETTINGS)} |")
    print("|---" * (4 + len(SETTINGS)) + "|")
    for name, texts in groups.items():
        ids = list(map(encode, texts))
        ours = sum(LoopWatch().feed(text) for text in texts)
        theirs = [sum(vllm_ends(row, setting) for row in ids) for setting in SETTINGS.values()]
        cells = [name, len(texts), megabytes(texts), ours, *theirs]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def megabytes(texts):
    return round(sum(len(text.encode()) for text in texts) / 1e6, 1)


def read_files(folders):
    """Each kind's distinct texts that are long enough for an alarm, with their paths."""
    kind_of = {suffix: kind for kind, suffixes in KINDS.items() for suffix in suffixes.split()}
    files = defaultdict(dict)
    for path in sorted(path for folder in folders for path in folder.rglob("*")):
        if path.suffix in kind_of and path.is_file() and path.stat().st_size >= IN_TIME:
            with path.open(encoding="utf-8", errors="replace", newline="") as file:
                text = file.read(LONGEST)
            if "\0" not in text:
                files[kind_of[path.suffix]][text] = path
    return files


def sample_of(texts):
    """Every other one is put in a fence."""
    texts = random.Random(0).sample(list(texts), len(texts))
    count = sum(total <= SAMPLE for total in itertools.accumulate(map(len, texts)))
    return [f"```\n{text}\n```\n" if at % 2 else text for at, text in enumerate(texts[:count])]


def after_healthy_reasoning(shape):
    writers = map(Writer, SEEDS)
    return [take(prose(w), w.randint(0, 8000)) + take(shape(w), IN_TIME) for w in writers]


def loops_of_real_text(texts):
    sentences = sorted(
        {s for text in texts for s in re.findall(r"(?<=\. )[A-Z].{20,150}?\. ", text)}
    )

    def excerpt(writer):
        text, length = writer.choice(texts), writer.randint(1, 3200)
        start = writer.randrange(len(text) - length)
        return itertools.repeat(text[start : start + length])

    def twenty(writer):
        pool = writer.sample(sentences, 20)
        return (writer.choice(pool) for _ in itertools.count())

    return {
        "a real excerpt": after_healthy_reasoning(excerpt),
        "twenty real sentences": after_healthy_reasoning(twenty),
    }


def read_recorded(folder):
    """Real answers, and real loops with their cycle continued."""
    completions, loops, hosted = (
        list(map(json.loads, (folder / f"{name}.jsonl").read_text("utf-8").split("\n")[:-1]))
        for name in ("completions", "loops", "hosted-chat")
    )
    looping = {loop["text"] for loop in loops}
    answers = [row["text"] for row in completions if row["text"] not in looping]
    for row in hosted:
        texts = re.findall(r'"(?:reasoning_)?content":("(?:[^"\\]|\\.)*")', row["reply"])
        answers.append("".join(map(json.loads, texts)))
    continued = [
        loop["text"] + take(itertools.repeat(loop["text"][-loop["period"] :]), IN_TIME)
        for loop in loops
    ]
    return answers, [text[:IN_TIME] for text in continued]


def nanoseconds(consume, batches):
    start = time.process_time()
    consume(batches)
    return (time.process_time() - start) * 1e9


def watch(batches):
    for pieces in batches:
        feed = LoopWatch().feed
        for piece in pieces:
            feed(piece)


def append(batches):
    for pieces in batches:
        feed = [].append
        for piece in pieces:
            feed(piece)


def print_costs(groups):
    print(f"\nCompiled: {COMPILED}. Best of five.\n")
    print("| Text | ns a character, fed by 512 | ns a feed of 4 | ns a list's append |")
    print("|---" * 4 + "|")
    for name, texts in groups.items():
        large, small = (
            [[text[at : at + size] for at in range(0, len(text), size)] for text in texts[:40]]
            for size in (512, 4)
        )
        runs = [(watch, large), (watch, small), (append, small)]
        best = np.min([[nanoseconds(*run) for run in runs] for _ in range(5)], axis=0)
        costs = best / sum(map(len, texts[:40])) * [1, 4, 4]
        print(f"| {name} | {' | '.join(f'{cost:.1f}' for cost in costs)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--recorded", type=Path, help="a folder of real DeepSeek output")
    arguments = parser.parse_args()
    files = read_files(arguments.folders)
    real = {kind: sample_of(texts) for kind, texts in files.items()}
    loops = {shape.__name__: after_healthy_reasoning(shape) for shape in LOOPS}
    loops |= loops_of_real_text(list(files["Prose and Markdown"]))
    healthy = {
        shape.__name__: [take(shape(Writer(seed)), 50_000) for seed in SEEDS[:10]]
        for shape in HEALTHY
    }
    recorded = {}
    if arguments.recorded:
        answers, loops["recorded loops"] = read_recorded(arguments.recorded)
        recorded = {"recorded replies": answers, "the same, end to end": ["\n\n".join(answers)]}
    compare("Loops caught", loops)
    compare("False alarms", real | recorded | healthy)
    paths = {text: path for texts in files.values() for text, path in texts.items()}
    alarms = [str(path) for text, path in paths.items() if LoopWatch().feed(text)]
    print(f"\nLoopWatch's alarms in all {len(paths)} files, {megabytes(paths)} MB: {alarms}")
    print_costs(real | healthy)


if __name__ == "__main__":
    main()
