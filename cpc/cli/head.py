"""`cpc head train` and `cpc head explain`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from cpc.cli.flags import Overwrite, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.results import require_picture_name, write_picture, write_result
from cpc.incontext.config import HeadConfig
from cpc.runtime.settings import Device
from encoders.errors import InputError, require_range

USAGE = """usage: cpc head train|explain [--help]

  train    Train a head that predicts from a few labelled rows in one forward pass. No label is read.
  explain  Say which textbook estimator a regression head behaves like."""


@dataclass(frozen=True)
class TrainFlags:
    """Train a head that predicts from a few labelled rows in one forward pass. No label is read."""

    head: HeadConfig
    own: OwnModules
    out: Path
    """The head's folder."""
    overwrite: Overwrite = False


@dataclass(frozen=True)
class ExplainFlags:
    """Compare a regression head with textbook estimators on linear tasks, and probe its layers."""

    head: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="HEAD")]
    """The --out of cpc head train."""
    noise_deviation: float | None = None
    """Of the tasks. None is the head's own, or else 0.5."""
    episodes: int = 500
    """For each number of labelled rows."""
    control_steps: int = 500
    """Updates of the probes' control."""
    json: Path | None = None
    """The results. None is explain.json in the head's folder."""
    plot: Path | None = None
    """The figure, as .png, .svg or .pdf. None is a .png file beside the results."""
    device: Device = "auto"

    def __post_init__(self) -> None:
        require_range(self, "noise_deviation", 0, 100, above=True)
        require_range(self, "episodes", 10, 100_000)
        require_range(self, "control_steps", 0)


def parse(flags: list[str]) -> TrainFlags | ExplainFlags:
    """Parse the flags of either subcommand."""
    if flags[0] not in ("train", "explain"):
        raise InputError(f"There is no command head {flags[0]!r}. Choose train or explain.")
    if flags[0] == "train":
        return parse_flags(TrainFlags, flags[1:], "head train")
    return parse_flags(ExplainFlags, flags[1:], "head explain")


def run(flags: list[str]) -> None:
    """Run `cpc head` with these flags."""
    if not flags or flags[0] in ("-h", "--help"):
        print(USAGE)
    elif isinstance(chosen := parse(flags), ExplainFlags):
        _explain(chosen)
    else:
        from cpc.adaptation.head_training import train_head  # After --help, because it imports torch.

        train_head(
            chosen.head,
            chosen.out.expanduser(),
            chosen.overwrite,
            chosen.head.run and chosen.own.open(chosen.head.run),
        )
        print(f"Saved the head in {chosen.out}")


def _explain(chosen: ExplainFlags) -> None:
    require_picture_name(chosen.plot)
    from cpc.incontext.estimators import load_network
    from cpc.incontext.explaining import explain
    from cpc.incontext.networks import Regressor
    from cpc.incontext.plots import draw_explanation
    from cpc.runtime.device import choose_device

    if not isinstance(network := load_network(chosen.head.expanduser()), Regressor):
        raise InputError(
            f"{chosen.head} classifies, and only regression can be explained. Try --prior linear."
        )
    result = explain(
        network, chosen.noise_deviation, chosen.episodes, chosen.control_steps, choose_device(chosen.device)
    )
    write_result(describe(result), result, json := chosen.json or chosen.head / "explain.json")
    write_picture(draw_explanation(result), chosen.plot or json.with_suffix(".png"))


def describe(result: dict[str, Any]) -> str:
    """Put the result of `cpc head explain` into words."""
    lines = [
        f"The head behaves most like: {result['nearest']}. The ridge penalty that fits it best is "
        f"{result['fitted']['penalty']:.3g}, and Bayes's is {result['noise'] ** 2:.3g}.",
        f"SPD with under {max(result['dim'], result['context_sizes'][0] + 1)} labelled rows, where the "
        "estimators differ:",
        *(f"  {name:22}{own['short_spd']:.4f}" for name, own in result["distances"].items()),
        "The best held-out R2 of any layer and probe:",
    ]
    for target, title in (("moments", "X'y"), ("weights", "least-squares weights")):
        head, control = (max(map(max, each[target].values())) for each in result["probes"].values())
        lines.append(f"  {title:22}{head:.2f}, and {control:.2f} in the control")
    return "\n".join(lines)
