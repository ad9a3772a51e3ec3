"""The command line: a thin layer over the Python functions of the same names."""

import argparse
import contextlib
import gc
import io
import json
import logging
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import flaxcls
from flaxcls.errors import HostLostError, Interrupted, UserError
from flaxcls.paths import user_path

_OVERRIDE = "--config."
_ALLOCATIONS_PER_COLLECTION = 100_000
_DATA = "a file, a folder of train/dev/test files, or hf:OWNER/NAME for a Hub data set"
_RUN = "a folder that `flaxcls train` wrote, or a study's or a search's for its winner"


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # whatever the locale, as files are
    try:
        words, overrides = _split_overrides(sys.argv[1:] if argv is None else argv)
        arguments = _parse(words)
        if "data.train" in overrides and getattr(arguments, "data", None):
            raise UserError(f"Give either DATA or {_OVERRIDE}data.train.")
        if overrides and not arguments.takes_overrides:
            raise UserError(f"This command takes no {_OVERRIDE}KEY settings.")
        arguments.overrides = overrides
        with _joining_hosts(arguments), _handling(signal.SIGTERM, _unwind):
            arguments.command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        return _fail(error, f"error: {error}", 1 if isinstance(error, HostLostError) else 2)
    except KeyboardInterrupt as interrupt:
        status = 128 + getattr(interrupt, "signal_number", signal.SIGINT)
        return _fail(interrupt, "interrupted. Repeat the command to go on.", status)
    return 0


def run() -> NoReturn:
    """`main` as the whole process, which may then decide when to collect garbage."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    status = main()
    gc.freeze()  # or Python would spend a tenth of a short command on a last collection
    sys.exit(status)


def _fail(error: BaseException, message: str, status: int) -> int:
    print(f"flaxcls: {message}", file=sys.stderr, flush=True)
    if getattr(error, "strands_hosts", False):
        os._exit(status)  # on its way out, JAX would wait for them and then abort
    return status


def _unwind(number: int, frame: Any) -> NoReturn:
    """Lets SIGTERM end the command as Ctrl-C does."""
    raise Interrupted(number)


@contextlib.contextmanager
def _handling(number: int, handler: Any) -> Iterator[None]:
    usual = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, usual)


@contextlib.contextmanager
def _joining_hosts(arguments: argparse.Namespace) -> Iterator[None]:
    """Only if asked. Hosts other than the leader then print just warnings and errors."""
    coordinator, process = (getattr(arguments, name, None) for name in ("coordinator", "process"))
    if bool(coordinator) != bool(process):
        raise UserError("Give --coordinator=HOST:PORT and --process=I/N together.")
    with contextlib.ExitStack() as stack:
        if coordinator or getattr(arguments, "distributed", False):
            from flaxcls.training import hosts

            with _handling(signal.SIGINT, signal.SIG_DFL):  # no Python runs during the wait
                leads = hosts.join(coordinator, process).leads
            target = os.dup(1) if leads else os.devnull
            results = stack.enter_context(open(target, "w", encoding="utf-8", newline=""))  # noqa: PTH123
            stack.enter_context(contextlib.redirect_stdout(results))
            os.dup2(2, 1)  # Gloo and NCCL print to stdout, among the results
            if not leads:
                logging.getLogger("flaxcls").setLevel(logging.WARNING)
        yield


def _inspect(arguments: argparse.Namespace) -> None:
    """show what would be read: rows, columns, labels, lengths, duplicates"""
    summary = flaxcls.inspect(arguments.data, arguments.config, arguments.overrides)
    (_print_json if arguments.json else _terminal().print_inspection)(summary)


def _train(arguments: argparse.Namespace) -> None:
    """fine-tune a classifier; repeat the command to resume it"""
    _print_run(flaxcls.train(arguments.data, **_training_options(arguments)))


def _ensemble(arguments: argparse.Namespace) -> None:
    """combine several runs into one"""
    options = _named(arguments, "workdir", "method", "overrides")
    _print_run(flaxcls.ensemble(arguments.runs, **options))


def _ablate(arguments: argparse.Namespace) -> None:
    """train a baseline and its variants under several seeds, and say which differ"""
    vary = {}
    for flag in arguments.vary:
        key, _, values = flag.partition("=")
        if key in vary:
            raise UserError(f"{key} is varied twice. Give all its values in one --vary.")
        vary[key] = [value.strip() for value in values.split(",")]
    options = _training_options(arguments, "study", "seeds", "keep_weights", "dry_run", "shard")
    results = flaxcls.ablate(arguments.data, vary=vary, **options)
    if arguments.dry_run:
        _terminal().print_forecast(results)
    elif arguments.shard:
        print(
            f"Shard {arguments.shard} has ended, and {results['done']} of {results['fits']} fits "
            "are done. When all shards have, repeat the command without --shard for the report."
        )
    else:
        _print_study(results, arguments.workdir)


def _search(arguments: argparse.Namespace) -> None:
    """find the best classifier within a time budget; repeat it with a larger one to go on"""
    results = flaxcls.search(arguments.data, **_training_options(arguments, "budget"))
    _terminal().print_search(results)
    _print_places(user_path(arguments.workdir), [results["winner"]])


def _evaluate(arguments: argparse.Namespace) -> None:
    """score a run on labelled data"""
    options = _named(arguments, "split", "overrides", "task")
    scores = flaxcls.evaluate(arguments.run, arguments.data, **options)
    (_print_json if arguments.json else _terminal().print_evaluation)(scores)


def _predict(arguments: argparse.Namespace) -> None:
    """label a file, or texts given here"""
    data, texts, pairs = arguments.data, arguments.text, arguments.text_pair
    if (data is None) == (texts is None):
        raise UserError("Give either a DATA file or --text.")
    if pairs and len(pairs) != len(texts or ()):
        raise UserError("Give one --text-pair for each --text.")
    if texts:
        import pandas as pd

        flaxcls.load(arguments.run, arguments.task).check_input(paired=bool(pairs))
        data = pd.DataFrame({"text": texts} | ({"text_pair": pairs} if pairs else {}))
    output = arguments.output or sys.stdout
    options = _named(arguments, "probabilities", "overrides", "task")
    flaxcls.predict(arguments.run, data, output, **options)


def _export(arguments: argparse.Namespace) -> None:
    """write a run as a PyTorch checkpoint for `transformers`"""
    folder = flaxcls.export(arguments.run, arguments.folder)
    print(f"Exported to {folder}. Its README.md shows how to load it.")


def _pretrain(arguments: argparse.Namespace) -> None:
    """train an encoder further as a masked language model"""
    facts = flaxcls.pretrain(arguments.data, **_training_options(arguments))
    _terminal().print_pretraining(facts)
    print(f"Use it with {shlex.quote(f'{_OVERRIDE}model.name={arguments.workdir}')}")


def _augment(arguments: argparse.Namespace) -> None:
    """write changed copies of the training rows"""
    counts = flaxcls.augment(arguments.data, **_named(arguments, "output", "config", "overrides"))
    print(f"Wrote {counts['copies']:,} copies of {counts['rows']:,} rows to {arguments.output}.")


def _audit(arguments: argparse.Namespace) -> None:
    """list the rows whose labels look wrong, the likeliest first"""
    found = flaxcls.audit(arguments.data, **_training_options(arguments, "output", "to_label"))
    print(f"{found['suspects']:,} labels of {found['rows']:,} rows look wrong: {arguments.output}")
    if arguments.to_label:
        print(f"{found['to_label']:,} texts, the least certain first: {arguments.to_label}")


def _label(arguments: argparse.Namespace) -> None:
    """give unlabelled texts first labels, by keyword rules"""
    account = flaxcls.label(arguments.data, **_named(arguments, "rules", "output", "overrides"))
    _terminal().print_rules(account)


def _demo(arguments: argparse.Namespace) -> None:
    """run a small ablation on bundled data"""
    _print_study(flaxcls.demo(arguments.workdir), arguments.workdir)


def _options(arguments: argparse.Namespace) -> None:
    """list every setting with its default, and the shipped recipes and studies"""
    _terminal().print_options(arguments.markdown)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def _parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="flaxcls", description=flaxcls.__doc__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(command: Callable[..., None], overrides: str = "") -> Callable[..., Any]:
        epilog = f"--config.KEY=VALUE sets {overrides}; `flaxcls options` lists the keys."
        subparser = commands.add_parser(
            command.__name__.lstrip("_"),
            help=command.__doc__,
            description=command.__doc__,
            epilog=epilog if overrides else None,
            allow_abbrev=False,  # a flag added later would change what a script means
        )
        subparser.set_defaults(command=command, takes_overrides=bool(overrides))
        return subparser.add_argument

    inspect, train, ablate = (add(verb, "any setting") for verb in (_inspect, _train, _ablate))
    search = add(_search, "any setting, which then stays fixed")
    evaluate, predict = (add(verb, "how DATA is read") for verb in (_evaluate, _predict))
    ensemble = add(_ensemble, "decision.* and train.metric")
    pretrain, augment, audit = (add(verb, "any setting") for verb in (_pretrain, _augment, _audit))
    label = add(_label, "how DATA is read")
    export, demo, options = add(_export), add(_demo), add(_options)

    for option in (inspect, train, search, augment, audit):
        option("data", metavar="DATA", nargs="?", help=_DATA)
    ablate("data", metavar="DATA", nargs="*", help=f"one or more of: {_DATA}")
    for option in (inspect, train, ablate, search, pretrain, augment, audit):
        option("--config", metavar="RECIPE", help="a shipped recipe's name, or a config file")
    for option in (train, ablate, search, ensemble, pretrain):
        option("--workdir", required=True, help="the folder to write")
    for option in (evaluate, predict, export):
        option("run", metavar="RUN", help=_RUN)
    for option in (train, ablate, pretrain, evaluate, predict, export):
        option("--distributed", action="store_true", help="join a TPU slice's or Slurm job's hosts")
        option("--coordinator", metavar="HOST:PORT", help="or join by the address of process 0")
        option("--process", metavar="I/N", help="with --coordinator: which this is, from 0")
    for option in (augment, audit, label):
        option("--output", metavar="FILE", required=True, help=".csv, .tsv, .jsonl or .xlsx")
    for option in (evaluate, predict):
        option("--task", help="which of a multi-task run's tasks")
    for option in (inspect, evaluate):
        option("--json", action="store_true", help="print JSON")

    ablate("--study", help="a shipped study's name, or a study file")
    ablate("--vary", action="append", default=[], metavar="KEY=A,B", help="first: the baseline")
    ablate("--seeds", type=int, metavar="N", help="runs of each arm (default: the study's, or 3)")
    ablate("--keep-weights", action="store_true", help="keep every run, not just the winner")
    ablate("--dry-run", action="store_true", help="list the stages and their expected time")
    ablate("--shard", metavar="I/N", help="train one machine's share, from 0, and write no report")
    search("--budget", required=True, metavar="TIME", help="in all, such as 90s, 30m or 1.5h")
    evaluate("data", metavar="DATA", help=_DATA)
    evaluate("--split", choices=("train", "dev", "test"), help="of a folder (default: test or dev)")
    predict("data", metavar="DATA", nargs="?", help="a file with a text column, or a text per line")
    predict("--text", action="append", help="a text to label; may be repeated")
    predict("--text-pair", action="append", help="the second text, for a pair model")
    predict("--output", metavar="FILE", help=".csv, .tsv, .jsonl or .xlsx (default: CSV on stdout)")
    predict("--probabilities", action="store_true", help="add every class's probability")
    ensemble("runs", metavar="RUN", nargs="+", help=f"two or more of: {_RUN}")
    ensemble(
        "--method",
        default="mean",
        help="mean (the default), rank (weighted by each one's rank on dev) or soup (of weights)",
    )
    pretrain("data", metavar="DATA", nargs="+", help="labelled data, or files of plain texts")
    audit("--to-label", metavar="FILE", help="also rank data.unlabeled by what to label next")
    audit("--workdir", help="keep the folds' models here as a run, so that it can resume")
    label("data", metavar="DATA", help="a file with a text column, or a text per line")
    label("--rules", metavar="FILE", required=True, help="a table of keyword and label")
    export("folder", metavar="DIR", help="a new or empty folder, or an earlier export")
    demo("--workdir", default="flaxcls-demo", help="the folder to write (default: flaxcls-demo)")
    options("--markdown", action="store_true", help="print the settings as a page of tables")
    if words and words[0] in commands.choices:  # lets an option stand before an optional DATA
        return commands.choices[words[0]].parse_intermixed_args(words[1:])
    return parser.parse_args(words)


def _split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out `--config.KEY=VALUE` and `--config.KEY VALUE`, which argparse cannot describe."""
    words, overrides, remaining = [], {}, iter(argv)
    for word in remaining:
        if not word.startswith(_OVERRIDE):
            words.append(word)
            continue
        key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise UserError(f"{word} needs a value, as in {word}=VALUE.")
        overrides[key] = value
    return words, overrides


def _training_options(arguments: argparse.Namespace, *more: str) -> dict[str, Any]:
    return _named(arguments, "workdir", "config", "overrides", *more)


def _named(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _print_run(classifier: "flaxcls.Classifier") -> None:
    _terminal().print_run(classifier.metrics)
    print(f"Report: {classifier.path / 'report.html'}")


def _print_study(results: dict[str, Any], workdir: str) -> None:
    _terminal().print_study(results)
    _print_places(user_path(workdir), [data["winner"] for data in results["data"].values()])


def _print_places(folder: Path, winners: list[dict[str, Any] | None]) -> None:
    for winner in filter(None, winners):
        run = shlex.quote(str(folder / winner["run"]))
        print(f"Recipe: {folder / winner['recipe']}\nExport: flaxcls export {run} DIR")
    print(f"Report: {folder / 'report.html'}")


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=False))


def _terminal() -> Any:
    from flaxcls.report import terminal

    return terminal
