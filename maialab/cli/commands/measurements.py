"""`maialab validate` and `maialab calibrate`."""

import operator
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from maialab import evidence
from maialab._support import files, names
from maialab._support.errors import InputError
from maialab.charts.accuracy import parity
from maialab.cli import output
from maialab.cli.options import SOFTWARE_HELP, Force, Json, one_format, option, pairs, with_options
from maialab.evidence import Measurements, Validation
from maialab.evidence.measurements.loading import CREDIT, TABLES
from maialab.evidence.validation.scores import HEADER
from maialab.hardware.software import CONSTANTS, load_software
from maialab.units import show

_SHOWN_ROWS = 12
_HOPELESS = 0.5
_PANEL = "Set-up, for files or rows that do not state it"
_FILES = "CSV files, or results of `vllm bench serve` or `vllm bench latency`."

Text = str | None


@dataclass(frozen=True)
class SetupOptions:
    """What was run, for the files that do not say."""

    system: Annotated[Text, option(_PANEL, "NAME|PATH", "The chip.")] = None
    model: Annotated[Text, option(_PANEL, "NAME|PATH", "The model, or its config.json.")] = None
    weights: Annotated[Text, option(_PANEL, "FORMAT", "Default: the checkpoint's.")] = None
    kv: Annotated[Text, option(_PANEL, "FORMAT", "Default: bf16.")] = None
    tp: Annotated[Text, option(_PANEL, "N", "Chips that share each layer.")] = None
    pp: Annotated[Text, option(_PANEL, "N", "Pipeline stages.")] = None
    ep: Annotated[Text, option(_PANEL, "N", "Groups that experts spread over.")] = None
    attention_dp: Annotated[Text, option(_PANEL, "N", "Groups that requests spread over.")] = None
    cp: Annotated[Text, option(_PANEL, "N", "Parts that each context is cut into.")] = None
    mode: Annotated[Text, option(_PANEL, "MODE", "static_batch or fixed_concurrency.")] = None
    batch: Annotated[Text, option(_PANEL, "N", "Requests in flight.")] = None
    input_tokens: Annotated[Text, option(_PANEL, "N", "Mean prompt length.")] = None
    output_tokens: Annotated[Text, option(_PANEL, "N", "Mean output length.")] = None
    cached_tokens: Annotated[Text, option(_PANEL, "N", "Tokens of each prompt found in a prompt cache.")] = None

    def load(self, sources: Sequence[str], metric: str = "") -> Measurements:
        """The rows of all the files."""
        one_format(self.weights, "A measured row names no others.")
        loaded = (evidence.load_measurements(name, metric=metric, **vars(self)) for name in dict.fromkeys(sources))
        return reduce(operator.add, loaded)


@with_options(SetupOptions)
def validate(
    setup: SetupOptions,
    sources: Annotated[
        list[str] | None,
        Argument(metavar="[FILE]...", help=f"{_FILES} Or a table in maialab: {', '.join(TABLES)}."),
    ] = None,
    software: Annotated[
        Text, Option(metavar="NAME|PATH", help=f"{SOFTWARE_HELP} Default: each chip's vendor's.")
    ] = None,
    leave_out: Annotated[
        Text, Option(metavar="chip|family|vendor", help="Refit from scratch without each one in turn, and test on it.")
    ] = None,
    metric: Annotated[str, Option(metavar="tpot|latency|ttft", help="Default: the first that a row has.")] = "",
    by: Annotated[list[str] | None, Option(metavar="COLUMN", help="Group by this, as in --by batch.")] = None,
    plot: Annotated[Path | None, Option(help="Draw predicted against measured, as .png, .svg or .pdf.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Predict measured runs and report the error. With no file, those that come with maialab."""
    if software and leave_out:
        raise InputError("--leave-out fits its own profiles, so it cannot take --software.")
    with output.progress("Reading"):
        measurements = setup.load(sources or ["serving"], metric)
    output.check_target(plot, output.PICTURES, measurements.files, force=force)
    with output.progress("Predicting"):
        if leave_out:
            result = evidence.leave_out(measurements, leave_out)
        else:
            result = evidence.validate(measurements, software=software)
        result = replace(result, notes=(*_credits(sources or ["serving"]), *result.notes))
    report = result.to_dict(by or ())
    if plot:
        from maialab.charts.plots import save  # matplotlib is slow to import

        save(parity(result, next(iter(report["by"]))), plot, force=force)
    if as_json:
        print(output.as_json(report))
        return
    profiles = f"each {leave_out} left out in turn" if leave_out else f"software: {', '.join(result.by('software'))}"
    output.say(f"{result.rows:,} of {result.errors_of_all.rows:,} rows scored; {profiles}", "bold")
    output.say(_summary(result))
    for label, groups in report["by"].items():
        if len(groups) == 1 and result.rows <= _SHOWN_ROWS and not by:
            continue
        rows = [[value or "(none)", *errors.cells()] for value, errors in result.by(label).items()]
        output.table([label.capitalize(), *HEADER], rows, numbers=range(1, 5))
    if result.rows <= _SHOWN_ROWS:
        rows = [
            [s.row.place, s.row.metric, show(s.row.seconds, "s"), show(s.predicted, "s"), f"{s.error:+.1%}"]
            for s in result.scores
        ]
        output.table(["Row", "Metric", "Measured", "Predicted", "Error"], rows, numbers=(2, 3, 4))
    _remarks(result, "Error is |predicted / measured - 1|. A negative bias means that the model is optimistic.")
    output.say(f"Wrote {plot}" if plot else "--plot FILE.png draws predicted against measured; --json lists each row.")


def _credits(sources: Sequence[str]) -> Iterator[str]:
    """Who measured the rows of each table that comes with maialab."""
    for source in dict.fromkeys(sources):
        path = files.existing(source)
        table = names.find(source, TABLES)
        if not table or (path and path.is_file()):
            continue
        fit = load_software("typical").fit
        if table == "gpu-runs" and fit:
            labels = dict.fromkeys(row.source for row in evidence.load_measurements(table))
            yield from (f"{label}: {fit.sources[label]}." for label in sorted(labels))
        else:
            yield f"The {table} table comes from the tables of {CREDIT}."


def _summary(result: Validation) -> str:
    return f"Median error {result.median_error:.1%}, 90th percentile {result.p90_error:.1%}"


def _remarks(result: Validation, *more: str) -> None:
    if result.unscored:
        every = result.errors_of_all
        output.say()
        output.say(
            f"Not scored: {len(result.unscored):,}. With each as an error of 100%, the median is "
            f"{every.median_error:.1%} and the 90th percentile {every.p90_error:.1%}.",
            "bold",
        )
        for place, reason in result.unscored:
            output.aside(f"{place}: {reason}")
    output.say()
    for note in (*result.notes, *more):
        output.say(note, "dim")


@with_options(SetupOptions)
def calibrate(
    setup: SetupOptions,
    sources: Annotated[list[str], Argument(metavar="FILE...", help=f"{_FILES} Kernel tables pin what they can.")],
    out: Annotated[Path | None, Option("--output", "-o", help="Default: FILE-software.toml, here.")] = None,
    base: Annotated[Text, Option(metavar="NAME|PATH", help="The profile to start from. Default: typical.")] = None,
    from_scratch: Annotated[
        bool, Option("--from-scratch", help="Start from no profile, and add the kernel tables in maialab.")
    ] = False,
    vendor: Annotated[str, Option(metavar="NAME", help="Fit only this vendor's chips.")] = "",
    fix: Annotated[list[str] | None, Option(metavar="CONSTANT=VALUE", help="Hold one, as in knee=0.5.")] = None,
    leave_out: Annotated[
        list[str] | None, Option(metavar="chip|family|vendor", help="Also record the error with each left out.")
    ] = None,
    cite: Annotated[
        list[str] | None, Option(metavar="SOURCE=TEXT", help="Record where a source's rows are from.")
    ] = None,
    description: Annotated[str, Option(metavar="TEXT", help="Shown with every result that uses it.")] = "",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Fit a software profile to measured runs, and save it as TOML for --software."""
    if base and from_scratch:
        raise InputError("Choose one of --base and --from-scratch.")
    with output.progress("Reading"):
        measurements = setup.load(sources)
    target = out or Path(f"{Path(sources[0]).stem}-software.toml")
    if not (out or force) and files.existing(target):
        raise InputError(f"{target} exists already. To replace it, or to use another name, give --output.")
    output.check_target(target, (".toml",), [*measurements.files, *filter(None, [files.existing(base)])], force=force)
    with output.progress("Fitting"):
        result = evidence.calibrate(
            measurements,
            name=target.stem,
            base=None if from_scratch else base or "typical",
            vendor=vendor,
            fix=pairs("--fix", fix, "knee=0.5", lambda name: names.choose("constant", name, CONSTANTS)),
            leave_out=leave_out or (),
            citations=pairs("--cite", cite, "runs.csv=Our own runs", str.strip),
        )
    # Folders are left out of the record: they mean nothing on another machine.
    words = ["maialab", "calibrate", *(Path(name).name for name in sources), *["--from-scratch"] * from_scratch]
    for flag, value in {**vars(setup), "base": base, "vendor": vendor}.items():
        words += _repeated(flag, [Path(value).name] if value else [])
    words += [*_repeated("fix", fix), *_repeated("leave_out", leave_out), "--output", target.name]
    if result.after.median_error > _HOPELESS:
        raise InputError(
            f"No plausible constants fit these rows: the median error stays at {result.after.median_error:.0%}. "
            "Check the units and the set-up with `maialab validate`. Nothing was written."
        )
    profile = result.software
    verb = "Replaced" if files.existing(target) else "Wrote"
    fit = profile.fit and replace(profile.fit, command=shlex.join(words))
    replace(profile, description=description or profile.description, fit=fit).save(target, force=force)

    errors = {"before": result.before, "after": result.after} | {f"{g}_left_out": v for g, v in result.held_out.items()}
    if as_json:
        constants = {name: {"value": getattr(profile, name), "how": how} for name, how in result.how.items()}
        summary = {key: value for key, value in result.after.to_dict().items() if key not in ("by", "scores")}
        every = {name: validation.errors._asdict() for name, validation in errors.items()}
        print(output.as_json(summary | {"file": str(target), "constants": constants, "errors": every}))
        return
    output.say(profile.description, "bold")
    table = result.table()
    output.table(table.header, table.rows, numbers=(1,))
    titles = {"before": f"Before ({result.before.scores[0].software})", "after": "After, on the same rows"}
    rows = [[titles.get(name, "Each " + name.replace("_", " ")), *v.errors.cells()] for name, v in errors.items()]
    output.table(["Profile", *HEADER], rows, numbers=range(1, 5))
    cautions = ["Errors on the rows of a fit flatter it. Test it on other runs."] * (not result.held_out)
    _remarks(result.after, *cautions)
    output.say(f"{verb} {target}. Use it with --software {shlex.quote(str(target))}")


def _repeated(option: str, values: Iterable[str] | None) -> list[str]:
    return [word for value in values or () for word in (f"--{option.replace('_', '-')}", value)]
