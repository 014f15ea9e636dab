"""A small model folder with a model card, ready for the Hugging Face Hub."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cpc.config.training import RunConfig
from cpc.data.config import DataConfig
from cpc.evaluation.wording import START
from cpc.objective.scorers import load_scorers, save_scorers
from cpc.report.runs import Run
from cpc.runtime.outputs import claim
from cpc.runtime.settings import flatten
from cpc.training.provenance import public_name
from encoders.errors import InputError
from encoders.io.files import write_atomically, write_json
from encoders.models.base import Model
from encoders.models.build import ModelOrRun, as_model
from encoders.models.description import CARD_FILE, CONFIG_FILE, SCORERS_FILE, WEIGHTS_FILE, read_config
from encoders.models.storage import write_model

_FILES = (CONFIG_FILE, WEIGHTS_FILE, SCORERS_FILE, CARD_FILE)


def export_folder(given: ModelOrRun, out: Path, overwrite: bool) -> None:
    """Write a model with its scorers and its card. It holds no checkpoint, and no path of this machine."""
    run, model = Run.of(given), as_model(given)
    if run.spec.network.is_continued:  # It goes back to its library's format.
        claim_model_folder(out, _FILES, overwrite)
        (out / SCORERS_FILE).unlink(missing_ok=True)
        model.write(out)
        own = json.loads((out / CONFIG_FILE).read_bytes())
        write_json(out / CONFIG_FILE, own | {"built_on": run.settings.get("built_on", [])})
        write_atomically(out / CARD_FILE, _card(run, model, False).encode(errors="replace"))
        return
    model.require_own("Export")
    private = {*flatten(RunConfig()), *flatten(DataConfig()), "data_digest"} - {"group"}
    recipe = {name: value for name, value in run.settings.items() if name not in private}
    recipe |= {"teacher": public_name(recipe["teacher"])} if recipe.get("teacher") else {}
    origin = {name: value for name, value in read_config(run.path).items() if name == "imported"}
    head = load_scorers(run.path, model) if (run.path / SCORERS_FILE).is_file() else None
    write_shared_model(model, out, overwrite, training=recipe, **origin)
    if head is not None:
        save_scorers(out, head, model)
    write_atomically(out / CARD_FILE, _card(run, model, bool(origin)).encode(errors="replace"))


def claim_model_folder(out: Path, names: Sequence[str], overwrite: bool) -> None:
    """Do as `claim`, except that a training run is never replaced."""
    if (out / "checkpoints").exists():
        raise InputError(f"--out {out} is a training run, which would be lost. Choose another folder.")
    claim(out, names, overwrite)


def write_shared_model(model: Model, out: Path, overwrite: bool, **sections: Any) -> None:
    """Write a model folder."""
    claim_model_folder(out, _FILES, overwrite)
    for stale in (SCORERS_FILE, CARD_FILE):
        (out / stale).unlink(missing_ok=True)
    write_model(out, model, model.spec, **sections)


def _card(run: Run, model: Model, is_imported: bool) -> str:
    spec, settings = model.spec, run.settings
    facts = {"Weights": f"{sum(weight.numel() for weight in model.parameters()):,}"}
    if model.name is None:
        networks = {
            "Encoder": f"{spec.network.encoder}, {model.latent_dim} wide",
            "Context": f"{spec.network.context}, {model.context_dim} wide",
        }
        facts = networks | facts | model.card(_literal)
    else:
        network = type(model.network(model.default_layer))
        facts["Its library's class"] = f"`{network.__module__}.{network.__name__}`"
    if teacher := settings.get("teacher"):
        facts["Teacher"] = _literal(f"{public_name(teacher)}, layers {', '.join(settings['teacher_layers'])}")
    if sources := settings.get("built_on"):
        facts["Built on"] = _literal("; ".join(sources))
    if is_imported:
        facts["Pretraining"] = "Imported from a checkpoint of facebookresearch/CPC_audio"
    elif run.saved_step is not None and "data_count" in settings:
        facts["Pretraining"] = (
            f"{run.saved_step:,} updates of {settings['batch_size']}, on {settings['data_count']:,} items"
        )
    lines = [
        *("---", "library_name: cpc-trainer", "pipeline_tag: feature-extraction"),
        *(f"tags: [contrastive-predictive-coding, {spec.kind}]", "---", ""),
        *(f"# {_literal(run.path.resolve().name)}", ""),
        "An encoder pretrained with Contrastive Predictive Coding, which uses no labels.",
        *["It is built on other models, and they may have learned from labels."] * bool(sources),
        "",
        *("```python", "import encoders  # from cpc-trainer", ""),
        *(
            'model = encoders.load("this folder, or its id on the Hub")',
            "features = model.embed(path)",
            "```",
            "",
        ),
        *("| | |", "| --- | --- |", *(f"| {name} | {value} |" for name, value in facts.items()), ""),
        *("## Evaluation", "", *_evaluation(run, model), ""),
        *("## Data, licence and limits", ""),
        *["The licences of the models that it is built on may bind this one too.", ""] * bool(sources),
        "The data and the licence are not recorded here. The features reflect the pretraining data, "
        "and may carry",
        "identity, such as a voice. Probe them on your own labels, beside the untrained network, "
        "before relying on them.",
    ]
    return "\n".join(lines) + "\n"


def _evaluation(run: Run, model: Model) -> list[str]:
    if (scores := run.current_probe(model)) is None:
        return ["No probe of these weights was recorded."]
    protocol, controls, (low, high) = scores["protocol"], scores["controls"], scores["interval"]
    baseline, start = (scores.get("baselines", {}).get(name) for name in ("classic", START))
    return [
        f"A {'kNN' if protocol['solver'] == 'knn' else 'linear'} probe on "
        f"{'the' if model.name is None else 'layer'} {protocol['layer']}, for "
        f"{protocol['classes']:,} classes of {_literal(protocol['label'] or 'segments')}, tested on "
        f"{protocol['rows']['test']:,} rows:",
        "",
        "| Accuracy | 95% interval | Untrained | Raw input | Chance |",
        "| --- | --- | --- | --- | --- |",
        f"| {scores['accuracy']:.1%} | {low:.1%} to {high:.1%} | {controls['untrained']:.1%} | "
        f"{controls['input']:.1%} | {controls['chance']:.1%} |",
        *(["", f"The model that it started from scores {start:.1%}."] if start is not None else []),
        *(["", f"With {protocol['classic']} instead, it is {baseline:.1%}."] if baseline is not None else []),
    ]


def _literal(text: str) -> str:
    """In Markdown, a backslash makes any ASCII punctuation plain."""
    return re.sub(r"([!-,/:-@\[-`{-~])", r"\\\1", " ".join(text.split()))
