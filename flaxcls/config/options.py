"""Every setting, defined once, here or in `strategy_options`."""

from flaxcls.config.rules import (
    AT_LEAST_ONE,
    CHUNKS,
    CLEANING,
    CLEANINGS,
    FEW,
    FRACTION,
    FREEZE,
    LABEL_MAP,
    LAYERS,
    LENGTH,
    NOT_NEGATIVE,
    POOLING,
    POOLINGS,
    POSITIVE,
    PROPORTION,
    SEED,
    SHARE,
    TEMPLATE,
    TOP_K,
    VOCABULARY,
    WIDTH,
    Option,
)
from flaxcls.config.strategy_options import STRATEGY_OPTIONS

POSITIVE_METRICS = ("positive_f1", "positive_precision", "positive_recall")
REGRESSION_METRICS = ("pearson", "spearman", "r2", "mae")
METRICS = (
    *("macro_f1", "micro_f1", "accuracy", "weighted_f1", "mcc", "auc", "loss", "score"),
    *POSITIVE_METRICS,
    *REGRESSION_METRICS,
)

NAMED_SECTIONS = ("tests", "tasks", "extras")

# fmt: off
_OPTIONS = (
    Option("seed", int, 0, "Seeds the head's weights, the order of batches and dropout.", SEED),

    Option("data.train", str, None, "The data, when the command does not name it."),
    Option("data.dev", str, None, "A dev file. Unset: the folder's, or carved from train."),
    Option("data.test", str, None, "A test file. Unset: the folder's, or carved from train."),
    Option("data.unlabeled", str, None,
           "Texts without labels, for the stages that use them: files or folders joined by `|`. "
           "`rest` is the rows that `data.train_fraction` leaves out."),
    Option("data.transductive", bool, False, "Add the test texts to the unlabelled ones."),
    Option("data.rules", str, None,
           "A table of `keyword` and `label`. The unlabelled texts that it labels are trained on."),
    Option("data.text", str, None, "The text column, by name or by number from 1. Unset: found."),
    Option("data.text_pair", str, None,
           "The column of a pair's second text; `none` for single texts. Unset: found."),
    Option("data.label", str, None, "The label column. Unset: found."),
    Option("data.aspects", str, None,
           "Several label columns, joined by `,`, or `all` for every column that holds classes."),
    Option("data.kind", str, None, "What the labels are. Unset: found.",
           choices=("single_label", "multi_label", "regression")),
    Option("data.group", str, None, "A column whose equal values stay in one split."),
    Option("data.encoding", str, None, "The text encoding, such as gb18030. Unset: detected."),
    Option("data.separator", str, None,
           "What stands between columns: `tab`, `;`, `_!_`. Unset: detected."),
    Option("data.header", bool, None, "Whether the first row names the columns. Unset: detected."),
    Option("data.sheet", str, None, "The workbook sheet. Unset: the only one that holds data."),
    Option("data.pattern", str, None,
           "A regular expression that every line matches. Its named groups become the columns."),
    Option("data.label_separator", str, None,
           "What stands between the labels of one row; `none` if nothing does. Unset: detected."),
    Option("data.skip_labels", str, None, "Labels whose rows are left out, joined by `|`."),
    Option("data.label_map", str, None,
           "Labels to rename or merge, as in `car=vehicle|bus=vehicle`.", LABEL_MAP),
    Option("data.positive", str, None, "A label to tell from all the others, which become one."),
    Option("data.duplicates", str, "keep",
           "`merge` leaves one training row of each text, with its commonest label. `agreed` also "
           "drops a text whose labels conflict.", choices=("keep", "merge", "agreed")),
    Option("data.train_fraction", float, 1.0,
           "The share of train that is trained on. A smaller share lies within a larger.", SHARE),
    Option("data.dev_fraction", float, 0.1,
           "The share of train carved off when no dev set is supplied.", FRACTION),
    Option("data.test_fraction", float, 0.1,
           "The share of train carved off when no test set is supplied.", FRACTION),
    Option("data.split_seed", int, 0, "Seeds the choice of rows, and nothing else.", SEED),
    Option("data.max_length", int, None,
           "Tokens kept of one example. Unset: 512, or the model's limit if lower.", LENGTH),
    Option("data.truncation", str, "head", "Which part of a longer text is kept.",
           choices=("head", "tail", "head_tail")),
    Option("data.max_chunks", int, 64,
           "With `model.hierarchy`: the most chunks of `data.max_length` that are read.", CHUNKS),
    Option("data.tokens", str, "subwords", "`characters` makes every character a token.",
           choices=("subwords", "characters")),
    Option("data.clean", str, None,
           f"What the tokenizer cleans: `all`, or some of {', '.join(CLEANINGS)} joined by `+`.",
           CLEANING),
    Option("data.second_sentence", str, None,
           "A fixed sentence to pair each text with. `{label}` is the positive label."),
    Option("data.candidates", str, None,
           "Pair each text with every label, in this template: `{label}`, `It is about {label}.`",
           TEMPLATE),
    Option("data.descriptions", str, None,
           "What `{label}` becomes: `LABEL=TEXT|...`, or a .json file. Unset: the label's name."),
    Option("data.keywords", int, 0,
           "Keywords mined from train, and added to each `{label}`.", NOT_NEGATIVE),

    Option("model.name", str, None,
           "A Hub model, a local folder or `recurrent`. Unset: a base-size model for the text's "
           "language."),
    Option("model.freeze", str, "none",
           "What is not trained: `none`, `embeddings`, the whole `encoder`, or a number N for the "
           "embeddings and the first N layers.", FREEZE),
    Option("model.keep_layers", int, None, "Keep only the encoder's first N layers.", POSITIVE),
    Option("model.reinit_layers", int, 0,
           "Start the top N layers from random weights.", NOT_NEGATIVE),
    Option("model.layers", str, "last",
           "The layers that are read: `last`, a number from 1, `firstK`, `lastK` or `all`.",
           LAYERS),
    Option("model.layer_combine", str, "concat", "How several layers are combined.",
           choices=("concat", "mean", "max")),
    Option("model.pooling", str, None,
           f"How a text's tokens are summed up: {', '.join(POOLINGS)}, or several joined by `+`. "
           "Unset: as the family's stock head does, or `attention` for a BiLSTM.", POOLING),
    Option("model.top_k", int, 3, "The values of each channel that `topk` keeps.", TOP_K),
    Option("model.head", str, "stock",
           "`stock` is the family's own in `transformers`, with BERT's pooler; `linear` has none.",
           choices=("stock", "linear", "mlp", "bilstm", "transformer")),
    Option("model.separate_pooling", bool, False, "An attention query for each aspect or task."),
    Option("model.separate_heads", bool, False,
           "Each aspect or task has its own pooling and head, and not just its own last layer."),
    Option("model.hierarchy", str, None,
           "Read a long text in chunks, and combine them so. Unset: it is truncated.",
           choices=("mean", "max", "attention")),
    Option("model.flatten_tasks", bool, False,
           "One softmax over all tasks' labels, with the task as an embedding in the input."),
    Option("model.dropout", float, None,
           "Dropout on embeddings, hidden states and the head. Unset: the checkpoint's.", FRACTION),
    Option("model.embedding_dropout", float, None,
           "Dropout on the embeddings. Unset: as `model.dropout`.", FRACTION),
    Option("model.head_dropout", float, None,
           "Dropout in the head. Unset: as `model.dropout`.", FRACTION),
    Option("model.attention_dropout", float, None,
           "Dropout on attention weights. Unset: the checkpoint's.", FRACTION),
    Option("model.precision", str, None,
           "The type of activations and matrix products. Weights, softmax, norms and the loss "
           "stay float32. Unset: bfloat16 on a TPU or a GPU that has it, otherwise float32.",
           choices=("float32", "bfloat16")),

    Option("recurrent.words", str, "words",
           "`words` are divided by spaces, and in Chinese by jieba's method. `sentencepiece` "
           "learns its pieces from the texts.", choices=("words", "sentencepiece")),
    Option("recurrent.vocabulary", int, 150_000, "The most words that are kept.", VOCABULARY),
    Option("recurrent.vectors", str, "fasttext",
           "Word vectors: `fasttext` trains them on the texts; or `random`, or a .vec file."),
    Option("recurrent.vector_width", int, 128, "Of word vectors that are not from a file.", WIDTH),
    Option("recurrent.tuned_words", int, 6000,
           "The commonest words, whose vectors are tuned; 0 for characters only.", NOT_NEGATIVE),
    Option("recurrent.characters", bool, True, "Encode each word's characters beside its vector."),
    Option("recurrent.cell", str, "lstm", "The kind of layer.", choices=("lstm", "gru")),
    Option("recurrent.width", int, 128, "Of each direction.", WIDTH),
    Option("recurrent.layers", int, 2, "Below the self-attention, above which is one more.", TOP_K),
    Option("recurrent.fusion", str, "gate",
           "How a text is joined with its self-attention; `none` for neither, nor the layer above.",
           choices=("gate", "semantic", "none")),

    Option("optim.learning_rate", float, None,
           "The peak rate of the top layer. Unset: chosen from the model's width.", POSITIVE),
    Option("optim.head_learning_rate", float, None,
           "The peak rate of the head. Unset: the same as `optim.learning_rate`.", POSITIVE),
    Option("optim.joint_learning_rate", float, None,
           "The peak rate before a follow-up. Unset: twice `optim.learning_rate`.", POSITIVE),
    Option("optim.layer_decay", float, 1.0,
           "Each layer trains at this multiple of the rate of the one above.", SHARE),
    Option("optim.schedule", str, "linear", "How the rate falls after the warm-up.",
           choices=("linear", "cosine", "constant")),
    Option("optim.warmup", float, 0.1, "The share of steps over which the rate rises.", FRACTION),
    Option("optim.weight_decay", float, 0.01,
           "AdamW's decay, on every weight but biases and norms.", NOT_NEGATIVE),
    Option("optim.clip_norm", float, 1.0,
           "The largest global gradient norm; 0 for no clipping.", NOT_NEGATIVE),

    Option("train.epochs", float, None,
           "Passes over the training data. Unset: 3, or more to give small data enough steps.",
           POSITIVE),
    Option("train.batch_size", int, 32,
           "Examples in one optimiser step, over all devices and micro-batches.", POSITIVE),
    Option("train.accumulation", int, 1,
           "Micro-batches that one step is split into, to save memory.", POSITIVE),
    Option("train.negatives", int, 5,
           "With `data.candidates`: false labels that a text meets in an epoch.", POSITIVE),
    Option("train.task_temperature", float, 1.0,
           "Tasks are drawn in proportion to their size to the power 1/this.", AT_LEAST_ONE),
    Option("train.task_weights", str, "fixed",
           "`fixed` at each `tasks.NAME.weight`, or also `learned` from the tasks' losses.",
           choices=("fixed", "learned")),
    Option("train.alone_epochs", float, None,
           "First train each task alone for this long, and average their encoders.", POSITIVE),
    Option("train.follow_up", str, None,
           "A task to tune alone after the joint training. The model is then that task's."),
    Option("train.joint_epochs", float, None,
           "Passes over all tasks before a follow-up. Unset: `train.epochs`, or its default.",
           POSITIVE),
    Option("train.ema", float, 0.0,
           "The decay of a moving average of the weights, which is then what is scored and kept; "
           "0 for off.", FRACTION),
    Option("train.swa", float, 0.0,
           "The last share of the steps, whose weights are averaged, scored and kept; 0 for off.",
           PROPORTION),
    Option("train.soup", int, 0,
           "Average those of the best N evaluated checkpoints that help on dev; 0 for off.", FEW),
    Option("train.folds", int, 0,
           "Train K models, each without one fold of train, and average their answers; 0 for off.",
           FEW),
    Option("train.refit", bool, False,
           "At the end train again on train and dev, for as long as did best on dev."),
    Option("train.metric", str, None,
           "The dev metric that picks the weights to keep, and that a study compares. Unset: "
           "`macro_f1`, `positive_f1` with `data.positive`, or `pearson` for a regression.",
           choices=METRICS),
    Option("train.patience", int, 0,
           "Stop after this many evaluations without a better dev metric; 0 for never.",
           NOT_NEGATIVE),
    Option("train.eval_every", int, None,
           "Steps between evaluations on dev. Unset: one epoch.", POSITIVE),
    Option("train.checkpoint_every", int, None,
           "Steps between checkpoints. Unset: as often as is cheap.", POSITIVE),
    Option("train.platform", str, None, "Fail unless JAX runs on this. Unset: whatever it finds.",
           choices=("cpu", "gpu", "tpu")),
    Option("train.devices", int, None,
           "Devices that one run spans. Unset: all; in a study one, unless it is fully sharded.",
           POSITIVE),
    Option("train.sharding", str, "data",
           "`data`: every device holds the whole state. `fsdp`: weights, optimiser state and "
           "averages are split over the devices.", choices=("data", "fsdp")),
    Option("train.remat", bool, False,
           "Compute each layer again in the backward pass, to save memory."),
    Option("train.fused_attention", bool, True,
           "Use the accelerator's attention kernel, in bfloat16 and without attention dropout."),

    *STRATEGY_OPTIONS,
)
# fmt: on

_SECTIONS = list(dict.fromkeys(option.key.partition(".")[0] for option in _OPTIONS))
OPTIONS = {
    option.key: option
    for option in sorted(_OPTIONS, key=lambda option: _SECTIONS.index(option.key.partition(".")[0]))
}

READING_KEYS = tuple(
    f"data.{name}"
    for name in (
        *("text", "text_pair", "label", "encoding", "separator", "header", "sheet", "pattern"),
        *("label_separator", "skip_labels", "label_map"),
    )
)
# Which rows and classes count belongs to the task; how a file is laid out belongs to that file.
TASK_KEYS = (
    "data.label_separator",
    "data.skip_labels",
    "data.label_map",
    "data.positive",
    "data.kind",
)

# Which tokens a text becomes. The other `data` keys decide its rows and targets.
TOKEN_KEYS = tuple(
    f"data.{name}"
    for name in (
        *("max_length", "truncation", "max_chunks", "tokens", "clean"),
        *("second_sentence", "candidates", "descriptions", "keywords"),
    )
)
UNLABELLED_KEYS = ("data.unlabeled", "data.transductive", "data.rules")
OWN_TASK_KEYS = (
    *READING_KEYS,
    *(f"data.{name}" for name in ("dev", "test", "aspects", "kind", "positive", "group")),
    "data.train_fraction",
)
# How a model is taken from a fit. Jobs that differ only in these share it.
ACT_AFTER_THE_STEPS = (
    *(f"train.{name}" for name in ("ema", "swa", "soup", "refit", "metric", "patience")),
    *(f"decision.{name}" for name in ("thresholds", "precision", "calibrate")),
)
OUT_OF_FOLD = "out_of_fold"  # what train is called where it is scored
ENSEMBLE_METHODS = ("mean", "rank", "soup")
UNWATCHED = {key: OPTIONS[key].default for key in (*ACT_AFTER_THE_STEPS, "train.eval_every")}
MADE_VECTORS = ("fasttext", "random")  # any other `recurrent.vectors` is a file
RECURRENT = "recurrent"  # as `model.name`
REST, SELF = "rest", "self"  # as `data.unlabeled` and as `distill.teacher`
MAIN_TASK = "main"  # what DATA is called beside other tasks

TASK = Option(
    "tasks.NAME",
    str,
    None,
    "A data set for one model to learn together with the other tasks. With DATA, they are learnt "
    "first, and the model is DATA's. `tasks.NAME.weight` multiplies its loss, and `tasks.NAME.KEY` "
    f"acts as `data.KEY` would: {', '.join(key.removeprefix('data.') for key in OWN_TASK_KEYS)}.",
)
WEIGHT = Option("NAME.weight", float, 1.0, "", POSITIVE)
EXTRA_SET = Option(
    "extras.NAME",
    str,
    None,
    "A further labelled file to train on. `extras.NAME.weight` multiplies its rows' loss, and "
    "`extras.NAME.KEY` is as for `tests`, so `extras.NAME.label_map` renames its labels.",
)
TEST_SET = Option(
    "tests.NAME",
    str,
    None,
    "A further labelled file to score, under a name of your choice. `tests.NAME.KEY` says how to "
    "read it, as `data.KEY` would: "
    f"{', '.join(key.removeprefix('data.') for key in READING_KEYS)}.",
)
DOCUMENTED = (*OPTIONS.values(), TASK, TEST_SET, EXTRA_SET)
