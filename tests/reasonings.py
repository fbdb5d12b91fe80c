"""Synthetic reasoning, looping and healthy, for the tests and the benchmark of `LoopWatch`.

Each maker takes a `Writer`, and gives an endless series of pieces of text.
"""

import itertools
import json
import random
from functools import partial

WORDS = {
    "en": """the a this that test file parser value result maybe should would check read again
    first then but so it is not fails passes returns error path config user wants need to look at
    function module change before after because actually wait think about right wrong""".split(),  # noqa: SIM905
    "zh": """我 需要 先 再 检查 这个 文件 函数 测试 结果 但是 所以 可能 应该 用户 配置 错误 路径
    返回 修改 之前 之后 因为 其实 等等 想 一下 不对 通过 失败 读取 模块 的 了 是 没有""".split(),  # noqa: SIM905
}
SHORT_LINES = {
    "en": "Go|Writing|OK|Now|Let me write it|Doing it|Calling|Yes|Right|Go now|Emit|Done thinking",
    "zh": "好|写|开始|现在写|执行|好的|调用|来|我来写|马上|动手|就这样",
}
CHECK = {"en": "Let me check.", "zh": "让我检查一下。"}


class Writer(random.Random):
    """Seeded nonsense in one language."""

    def __init__(self, seed=0):
        super().__init__(seed)
        self.language = "zh" if seed % 2 else "en"
        self.space, self.stop = ("", "。") if seed % 2 else (" ", ".")

    def words(self, fewest=5, most=24):
        words = self.choices(WORDS[self.language], k=self.randint(fewest, most))
        return self.space.join(words).capitalize()

    def sentence(self):
        return self.words() + self.stop + self.space

    def paragraph(self, length):
        return take(iter(self.sentence, None), length)

    def short_lines(self):
        return SHORT_LINES[self.language].split("|")


def take(pieces, length):
    """The first `length` characters."""
    taken, missing = [], length
    while missing > 0:
        taken.append(next(pieces))
        missing -= len(taken[-1])
    return "".join(taken)[:length]


def one_token(writer):
    return itertools.repeat(writer.choice(["!", "\n", " ", "_0", *WORDS[writer.language][:6]]))


def one_line(writer):
    return itertools.repeat(writer.sentence() + "\n")


def one_paragraph(writer):
    return itertools.repeat(writer.paragraph(800) + "\n\n")


def any_period(writer):
    cycle = writer.paragraph(round(3000 ** writer.random()))
    return itertools.repeat(writer.choice([cycle, cycle.replace(writer.stop, "")]) or cycle)


def twenty_sentences(writer):
    pool = [writer.sentence() for _ in range(writer.randint(16, 24))]
    breaks = writer.choice([[""], ["\n"], ["\r\n"], ["", "", "", "\n\n"]])
    while True:
        yield writer.choice(pool) + writer.choice(breaks)


def twenty_sentences_in_rounds(writer):
    pool = [f"{writer.words(1, 3)},{writer.space}{writer.sentence()}" for _ in range(20)]
    while True:
        yield "".join(writer.sample(pool, len(pool))) + "\n\n"


def short_lines(writer):
    ending = writer.choice(["\n", "\n\n", "\r\n", writer.space])
    mark = writer.choice([writer.stop, ""]) if "\n" in ending else writer.stop
    pool = writer.short_lines()
    weights = [writer.randint(1, 10) for _ in pool]
    while True:
        yield writer.choices(pool, weights)[0] + mark + ending


def paragraph_with_asides(writer):
    paragraph, asides = writer.paragraph(600) + "\n", writer.short_lines()[:2]
    while True:
        yield paragraph + (writer.choice(asides) + "\n") * (writer.random() < 0.1)


def in_an_open_fence(writer):
    shape = writer.choice([one_line, one_paragraph, twenty_sentences, short_lines])
    return itertools.chain(["```python\nimport os\n"], shape(writer))


LOOPS = [
    one_token,
    one_line,
    one_paragraph,
    any_period,
    twenty_sentences,
    twenty_sentences_in_rounds,
    short_lines,
    paragraph_with_asides,
    in_an_open_fence,
]


def prose(writer):
    while True:
        yield writer.paragraph(writer.randint(100, 900)) + "\n\n"


def checks_often(writer):
    while True:
        yield f"{writer.words(3, 6)}{writer.stop}\n" + f"{CHECK[writer.language]}\n" * 2


def three_drafts(writer):
    """Word for word, with one line between them."""
    while True:
        count = writer.randint(10, 150)
        lines = [f"    # {writer.words(2, 9)}\n    total += step(x)\n" for _ in range(count)]
        draft = writer.choice([f"```python\n{''.join(lines)}```\n", writer.paragraph(count * 40)])
        yield f"{draft}\n{CHECK[writer.language]}\n" * 3


def numbered_cases(writer):
    steps = writer.choice([" ", "\n"]).join(writer.sentence() for _ in range(writer.randint(1, 15)))
    return (f"n = {number}{writer.stop}\n{steps}\n" for number in itertools.count())


def cases_in_varied_words(writer):
    remarks = [writer.sentence() for _ in range(8)]
    for number in itertools.count():
        yield f"{number}. " + "".join(writer.sample(remarks, writer.randint(1, 6))) + "\n"


def cases_of_small_numbers(writer):
    names, verdicts = [writer.words(2, 4) for _ in range(4)], [writer.sentence(), writer.sentence()]
    for digits in itertools.product(range(10), repeat=len(names)):
        yield from (
            f"{name} {digit}{writer.stop}\n" for name, digit in zip(names, digits, strict=True)
        )
        yield verdicts[sum(digits) % 3 == 0] + "\n"


def truth_table(writer):
    values = {"en": [" is true. ", " is false. "], "zh": ["为真。", "为假。"]}[writer.language]
    names, verdicts = "ABCDEFGHIJKL", [writer.sentence(), writer.sentence()]
    for row in itertools.product(values, repeat=len(names)):
        yield "".join(map(str.__add__, names, row)) + writer.choice(verdicts) + "\n"


def towers_of_hanoi(writer):
    move = {"en": "Move disk {} from {} to {}.\n", "zh": "把盘{}从{}移到{}。\n"}[writer.language]

    def moves(disk, start, spare, goal):
        if disk:
            yield from moves(disk - 1, start, goal, spare)
            yield move.format(disk, start, goal)
            yield from moves(disk - 1, spare, start, goal)

    return moves(writer.randint(16, 20), *"ABC")


def rows_of_few_values(writer):
    values = [partial(writer.choice, writer.sample(WORDS[writer.language], 3)) for _ in range(3)]
    spell = writer.choice(
        [
            ",".join,
            "\t".join,
            lambda row: f"| {' | '.join(row)} |",
            lambda row: json.dumps(dict(zip("abc", row, strict=True)), indent=2) + ",",
            lambda row: "\n".join(f"- {key}: {cell}" for key, cell in zip("abc", row, strict=True)),
        ]
    )
    while True:
        yield spell([value() for value in values]) + "\n"


def grid(writer):
    cells = writer.choice(["01", ".#", ["0, ", "1, "], ["true,\n", "false,\n"]])
    while True:
        yield "".join(writer.choices(cells, k=5)) + "\n"


HEALTHY = [
    prose,
    checks_often,
    three_drafts,
    numbered_cases,
    cases_in_varied_words,
    cases_of_small_numbers,
    truth_table,
    towers_of_hanoi,
    rows_of_few_values,
    grid,
]
