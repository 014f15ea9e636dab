"""The run of a pretrained model that went on pretraining here.

Its weights file is the one that the model's own library writes, and its `config.json` holds that library's
other files. So those two files alone still make a model.
"""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from encoders.errors import InputError
from encoders.models.description import CONFIG_FILE, WEIGHTS_FILE, foreign_config, read_config, read_spec
from encoders.models.hub import licence_in
from encoders.models.storage import weights_file
from encoders.pretrained.base import Pretrained
from encoders.pretrained.families import load_pretrained

SECTION = "pretrained"
_PLAIN_NAME = re.compile(r"[\w-]+\.(json|txt)")


class LibraryFiles(NamedTuple):
    """Holds a model as its library saves it."""

    weights: bytes
    others: dict[str, str]


def library_files(model: Pretrained) -> LibraryFiles:
    """Save a model into memory."""
    with TemporaryDirectory() as name:
        model.write(folder := Path(name))
        others = (file for file in sorted(folder.iterdir()) if _PLAIN_NAME.fullmatch(file.name))
        texts = {file.name: file.read_text("utf-8") for file in others}
        return LibraryFiles((folder / WEIGHTS_FILE).read_bytes(), texts)


def load_continued(
    name: str, run: Path, weights: str = WEIGHTS_FILE, image_size: int | None = None
) -> Pretrained:
    """Load such a run's model, with these weights of it."""
    spec, others = read_spec(run), read_config(run).get(SECTION)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for file, text in others.items() if isinstance(others, dict) else ():
            if _PLAIN_NAME.fullmatch(file):  # A run may come from anyone.
                Path(scratch, file).write_text(str(text), "utf-8")
        if (config := foreign_config(Path(scratch))) is None:
            raise InputError(f"{run / CONFIG_FILE} is damaged: it does not describe its pretrained model.")
        shutil.copyfile(weights_file(run, weights), Path(scratch, WEIGHTS_FILE))
        model = load_pretrained(name, Path(scratch), config, False, image_size)
    model.origin, model.licence = run.absolute(), licence_in(run)
    return model.of_run(spec).eval()
