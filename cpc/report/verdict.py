"""What to use, whether pretraining helped, and what to try if it did not."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from cpc.evaluation.outcome import against_controls, outcome_of
from cpc.evaluation.wording import JOINED, START, adapt_command, metric_of, task_of, title
from cpc.modalities.table import KINDS
from cpc.report.runs import Run, is_number
from cpc.training.health import diagnose
from encoders.messages import counted

CONTROL_NAMES = ("untrained", "input", "chance")
NEARLY_PERFECT = 0.97
# Validation loss that ends this share above its lowest value is overfitting.
OVERFITTING = 0.05


class Verdict(NamedTuple):
    """Holds the words at the top of the page."""

    tone: Literal["good", "bad", "open"]
    headline: str
    reasons: list[str]
    advice: list[str]
    task: str | None = None
    """What was tested."""
    command: str | None = None
    """It makes a predictor of the features that won."""


def judge(run: Run, scores: dict[str, Any] | None, obstacle: str | None, leaks: list[str]) -> Verdict:
    """Give the verdict on a run. `obstacle` says why there are no `scores`."""
    reasons = [*_progress(run), *(_gains(scores) if scores else _prediction(run))]
    advice = [*leaks, *_symptoms(run)]
    if run.is_untrained:
        reasons.insert(0, "This run made no updates, so it is the untrained network.")
        return Verdict("bad", "Pretraining did not help.", reasons, ["Train it: give --steps or --minutes."])
    if scores is None:
        advice += [obstacle] if obstacle else []
        if run.diverged:
            return Verdict("bad", "Training diverged.", reasons, advice)
        return Verdict("open", "Whether pretraining helped is not known.", reasons, advice)
    helped, said = outcome_of(scores["gains"]).helped, scores.get("verdict")
    if said is None:
        advice += ["These scores have no baselines. Run cpc probe again, to see what else could be used."]
        return Verdict("open", against_controls(scores["gains"]), reasons, advice)
    reasons, task = [said["reason"], *reasons], task_of(scores["protocol"])
    command = said["use"] and adapt_command(said["use"], scores)
    if helped == "yes" and said["use"] == "model" and not said["tied"]:
        return Verdict("good", said["headline"], reasons, advice, task, command)
    advice += [] if run.is_pretrained else _remedies(run, scores)
    is_open = (
        said["use"] == "model"
        or str(said["use"]).startswith(JOINED)
        or (helped != "no" and "model" in said["tied"])
    )
    return Verdict("open" if is_open else "bad", said["headline"], reasons, advice, task, command)


def rows_of(scores: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Give the rows of a probe's result. One from the first release has only the model and its controls."""
    controls = {
        name: {"accuracy": scores["controls"][name], "gain": scores["gains"][name]} for name in CONTROL_NAMES
    }
    return scores.get("rows") or {"model": scores} | controls


def _progress(run: Run) -> Iterator[str]:
    weights = "" if run.saved_step is None else f" The features are those of update {run.saved_step:,}."
    if run.diverged:
        yield f"Training diverged at update {run.rows[-1]['step']:,}.{weights}"
    elif run.is_unfinished:
        yield f"The run is at update {run.rows[-1]['step']:,} of {run.settings['steps']:,}.{weights}"


def _gains(scores: dict[str, Any]) -> Iterator[str]:
    gains, (key, metric) = [], metric_of(scores["protocol"])
    for name in (*[START] * (START in scores["gains"]), *CONTROL_NAMES):
        points, words = 100 * scores["gains"][name]["difference"], title(name, scores["protocol"])
        gains.append(
            f"{abs(points):.1f} points {'above' if points > 0 else 'below'} {words}"
            if points
            else f"level with {words}"
        )
    yield (
        f"With the features of {title('model', scores['protocol'])}, the classifier scores {scores[key]:.1%} "
        f"in {metric}. That is {', '.join(gains[:-1])}, and {gains[-1]}."
    )
    if seen := scores["protocol"]["test_recordings_in_pretraining"]:
        yield f"Pretraining saw {counted(seen, 'test item')}, without labels, so the score may flatter it."


def _prediction(run: Run) -> Iterator[str]:
    if row := run.latest("val_accuracy", "val_chance"):
        yield (
            f"On held-out data it picks the right target {row['val_accuracy']:.1%} of the time, where "
            f"guessing gives {row['val_chance']:.1%}. That alone does not show that its features are useful."
        )


def _symptoms(run: Run) -> Iterator[str]:
    if run.diverged:
        yield "Lower --learning-rate and any --muon-rate, or give --precision fp32."
    row = run.latest("loss", "chance_loss", "accuracy", "effective_rank") or run.latest(
        "loss", "chance_loss", "accuracy"
    )
    if row and (
        problem := diagnose({k: v for k, v in row.items() if is_number(v)}, run.spec.network.latent_dim)
    ):
        yield problem
    losses = run.series("val_loss")
    step, lowest = min(losses, key=lambda point: point[1], default=(0, 0.0))
    # A run that learns only from a teacher does not try to lower this loss.
    if run.settings.get("teacher") and run.settings["teacher_share"] == 1:
        return
    if losses and step > losses[0][0] and losses[-1][1] > (1 + OVERFITTING) * lowest:
        yield (
            f"The validation loss was lowest at update {step:,}. Add data or augmentation, or lower --steps."
        )


def _remedies(run: Run, scores: dict[str, Any]) -> Iterator[str]:
    protocol, winner = scores["protocol"], scores["verdict"]["use"]
    if winner is None:
        yield "Test on more recordings or groups. If the test is already large, check the labels."
        return
    if winner in scores.get("baselines", ()) and winner not in ("classic", "start"):
        yield (
            f"Keep this run only if {winner} is too slow or too large for you."
            if run.settings.get("teacher")
            else f"If {winner} is too slow or too large for you, train a small model with --teacher {winner}."
        )
    if max(scores["controls"].values()) >= NEARLY_PERFECT:
        yield "This task is solved even without pretraining, so there is little to gain. Try harder labels."
        return
    if outcome_of(scores["gains"]).helped == "maybe":
        remedy = "Run cpc probe on all the data" if protocol["sampled"] else "Label more test data"
        yield f"{remedy}: this test is too small to tell so slight a difference from luck."
    yield (
        "Let the run finish."
        if run.is_unfinished and not run.diverged
        else "Train for longer: raise --steps or --minutes."
    )
    if advice := KINDS[run.spec.kind].advice(run.settings, protocol):
        yield advice
    if protocol["asked"]["layer"]:
        yield "Leave --layer out, so that validation chooses it."
