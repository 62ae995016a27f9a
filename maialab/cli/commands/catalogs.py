"""`maialab systems` and `maialab models`."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option

import maialab
from maialab.cli import output
from maialab.cli.options import Json
from maialab.hardware import Figure, System
from maialab.hardware.catalog import completed
from maialab.hardware.resolve import COMPUTED, DEFAULT
from maialab.hardware.schema import KEYS, SUMMARY
from maialab.units import number, show
from maialab.workloads import Model

_CONTEXT = 8192


def systems(
    name: Annotated[str | None, Argument(help="A catalog name or a TOML file.", show_default=False)] = None,
    keys: Annotated[bool, Option("--keys", help="List the keys of a system file.")] = False,
    as_json: Json = False,
) -> None:
    """List the systems, or show one with the status and source of each figure."""
    if keys:
        _keys(as_json)
    elif name is not None:
        system = completed(maialab.load_system(name))
        print(output.as_json(_system_record(system))) if as_json else _show_system(system)
    else:
        catalog = [maialab.load_system(entry) for entry in maialab.system_names()]
        if as_json:
            print(output.as_json({"systems": [_system_record(system) for system in catalog]}))
            return
        rows = [[s.name, *(_marked(s.figures.get(key)) for key in SUMMARY.values())] for s in catalog]
        output.table(["Name", *SUMMARY], rows, numbers=range(1, 7), gap=0)
        output.say()
        output.say(
            "Per chip, with no credit for sparsity. † is assumed. `maialab systems NAME` gives the sources.",
            "dim",
        )


def _marked(figure: Figure | None) -> str:
    return "- " if figure is None else figure.text() + ("†" if figure.uncertain else " ")


def _keys(as_json: bool) -> None:
    if as_json:
        print(output.as_json({"keys": {key: asdict(spec) for key, spec in KEYS.items()}}))
        return
    rows = [[key, spec.unit or spec.kind, "yes" * spec.required, spec.meaning] for key, spec in KEYS.items()]
    output.table(["Key", "Holds", "Required", "Meaning"], rows)


def _system_record(system: System) -> dict[str, Any]:
    figures = {key: asdict(figure) for key, figure in system.figures.items()}
    return {"name": system.name, "title": system.title, "vendor": system.vendor, "figures": figures}


def _show_system(system: System) -> None:
    cited = list(dict.fromkeys(f.source for f in system.figures.values() if f.source not in (COMPUTED, DEFAULT)))
    output.say(" by ".join(filter(None, [system.title, system.vendor])), "bold")
    output.say()
    for key, figure in system.figures.items():
        standing = "default" if figure.source == DEFAULT else ", ".join(filter(None, [figure.standing, figure.span]))
        origin = f"[{cited.index(figure.source) + 1}]" if figure.source in cited else ""
        output.say(f"{key:<26} {figure!s:<13} {standing} {origin}".rstrip())
        if figure.reason:
            output.aside(figure.reason)
    output.say()
    for index, source in enumerate(cited, 1):
        output.say(f"[{index}] {source}. {source.url}".rstrip())


def models(
    name: Annotated[
        str | None, Argument(help="A catalog name, a config.json or its folder.", show_default=False)
    ] = None,
    as_json: Json = False,
) -> None:
    """List the models, or show one with its layers and sizes."""
    if name is not None:
        model = maialab.load_model(name)
        print(output.as_json(_model_record(model))) if as_json else _show_model(model)
        return
    records = [_model_record(maialab.load_model(entry)) for entry in maialab.model_names()]
    if as_json:
        print(output.as_json({"models": records}))
        return
    rows = [
        [
            r["name"],
            *(number(r[key] / 1e9) for key in ("parameters", "active_parameters")),
            *(show(r[key], "B") for key in ("weight_bytes", "kv_bytes_at_8k")),
        ]
        for r in records
    ]
    output.table(["Name", "Billion parameters", "Active", "Weights", "KV cache at 8k"], rows, numbers=range(1, 5))
    output.say()
    output.say("Weights as published; the cache of one request in bf16. `maialab models NAME` shows more.", "dim")


def _model_record(model: Model) -> dict[str, Any]:
    return {
        "name": model.name,
        "family": model.family,
        "source": model.source,
        "parameters": model.parameters,
        "active_parameters": model.active_parameters,
        "checkpoint": str(model.checkpoint),
        "weight_bytes": model.weight_bytes(),
        "kv_bytes_at_8k": model.kv_bytes(_CONTEXT),
        "layers": len(model.layers),
        "hidden": model.hidden,
        "vocabulary": model.head.vocabulary,
        "tied_embeddings": model.head.tied,
        "max_context": model.max_context or None,
        "blocks": Counter(str(block) for layer in model.layers for block in layer),
        "notes": model.notes,
    }


def _show_model(model: Model) -> None:
    record = _model_record(model)
    output.say(f"{model.name} ({model.family})", "bold")
    rows = [
        ["Parameters", f"{model.parameters:,}"],
        ["Active per token", f"{model.active_parameters:,}"],
        ["Weights", f"{show(record['weight_bytes'], 'B')} in {model.checkpoint}"],
        ["KV cache", f"{show(record['kv_bytes_at_8k'], 'B')} per request at {_CONTEXT:,} tokens, in bf16"],
        ["Hidden width", f"{model.hidden:,}"],
        ["Vocabulary", f"{model.head.vocabulary:,}, {'tied' if model.head.tied else 'untied'}"],
        ["Longest context", f"{model.max_context:,}" if model.max_context else "not declared"],
        ["Source", model.source],
    ]
    output.table(["", ""], rows)
    output.table(["Layers", "Block"], [[str(count), block] for block, count in record["blocks"].items()], numbers=[0])
    for note in model.notes:
        output.say()
        output.say(note, "dim")
