"""`cpc dataset`."""

import shlex
from importlib import import_module

import tyro

from encoders.errors import InputError
from encoders.kinds import SPLITS

DATA_SETS = {
    "cifar10": "Small photographs of ten classes.",
    "imagenet": "Photographs of a thousand classes. You must download it yourself.",
    "imagenette": "Ten easy classes of ImageNet.",
    "mnist": "Handwritten digits.",
    "stl10": "Photographs, most of them unlabelled.",
    "librispeech": "Read English speech.",
    "speech-commands": "Single spoken words.",
    "spoken-digits": "Spoken digits, in a small download.",
    "synthetic-speech": "Speech-like audio that is generated here, with speakers and phones.",
    "hapt": "Activities, from the motion sensors of a phone.",
    "trec": "Questions, by the type of their answer.",
}
USAGE = "usage: cpc dataset NAME ROOT [--download], or cpc dataset NAME --help\n\n" + "\n".join(
    f"  {name:18}{text}" for name, text in DATA_SETS.items()
)


def run(flags: list[str]) -> None:
    """Run `cpc dataset` with these flags."""
    typed, *rest = flags or ["--help"]
    if typed in ("-h", "--help"):
        print(USAGE)
        return
    if (name := typed.lower().replace("_", "-")) not in DATA_SETS:
        raise InputError(f"There is no data set {typed!r}. Choose from {', '.join(DATA_SETS)}.")
    module, program = import_module(f"cpc.datasets.{name.replace('-', '_')}"), f"cpc dataset {name}"
    if not hasattr(module, "DATA_SET"):
        tyro.cli(module.generate, args=rest, prog=program)
        return
    from cpc.datasets.writing import prepare  # After the list of sets, which needs no NumPy.

    switches = (tyro.conf.FlagCreatePairsOff,)
    options = tyro.cli(
        module.DATA_SET.options, args=rest, prog=program, description=module.__doc__, config=switches
    )
    counts = prepare(module.DATA_SET, options)
    print(f"Rows of {options.manifest}: " + ", ".join(f"{counts[s]:,} {s}" for s in SPLITS if counts[s]))
    if counts["train"]:
        data = shlex.quote(str(options.manifest))
        print(f"Next: cpc train --data {data} --out runs/{name} {module.DATA_SET.training_flags}".rstrip())
