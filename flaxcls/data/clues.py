"""What a column's name and cells suggest that it holds."""

import re
import unicodedata
from collections.abc import Sequence

# Names come in tiers. A later tier counts only when no column has a name from an earlier one.
TEXT_NAMES = (
    ("text", "texts", "文本"),
    (
        "sentence", "content", "review", "reviewtext", "reviewbody", "comment", "commenttext",
        "body", "message", "tweet", "document", "utterance",
        "内容", "文本内容", "正文", "句子", "评论", "评论内容", "评价内容",
    ),
)  # fmt: skip
LABEL_NAMES = (
    ("label", "labels", "标签"),
    (
        "class", "classname", "classindex", "category", "target", "y", "goldlabel", "labelname",
        "sentiment", "polarity", "emotion", "intent", "topic",
        "类别", "分类", "类目", "情感", "情绪", "意图",
    ),
)  # fmt: skip
PAIR_NAMES = (
    ("text", "textpair"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("texta", "textb"),
    ("text1", "text2"),
    ("sentencea", "sentenceb"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("文本1", "文本2"),
    ("句子1", "句子2"),
)
ID_NAMES = ("id", "idx", "index", "unnamed:0", "序号", "编号")
# Names that mark a row as a header without saying which column to use.
_OTHER_NAMES = ("title", "headline", "description", "query", "input", "标题", "问题")

COLUMN_NAMES = frozenset().union(*TEXT_NAMES, *LABEL_NAMES, *PAIR_NAMES, ID_NAMES, _OTHER_NAMES)

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_WORDS = re.compile(r"[^\W\d_]\S* +\S|[^\x00-\x7f]")


def fold_name(name: str) -> str:
    """A column name without its case, spacing, or the `(2)` that marks a repeat."""
    return re.sub(r" \(\d+\)$|[\s_\-\u200b]", "", unicodedata.normalize("NFKC", name).casefold())


def split_names(option: str | None) -> list[str]:
    """The columns that `data.aspects` lists. `all` lists none."""
    return [] if option is None or option.lower() == "all" else filled(re.split("[,，]", option))


def filled(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def holds_numbers(cells: Sequence[str]) -> bool:
    return bool(cells) and all(map(is_number, cells))


def holds_categories(cells: Sequence[str]) -> bool:
    return 0 < 2 * len(set(cells)) <= len(cells)


def holds_words(cells: Sequence[str]) -> bool:
    """Whether these are phrases. Ten bytes are two short English words or four Chinese signs."""
    phrases = sum(len(cell.encode()) >= 10 and bool(_WORDS.search(cell[:200])) for cell in cells)
    return 2 * phrases >= len(cells) > 0
