"""Model folders on the Hugging Face Hub."""

import re
from collections.abc import Sequence
from pathlib import Path

from encoders.errors import InputError
from encoders.extras import require_extra
from encoders.messages import one_line
from encoders.models.description import CARD_FILE, CONFIG_FILE


def is_hub_id(name: str) -> bool:
    """Say whether a name has the form `owner/name[@revision]`.

    A mistyped run in an existing folder is not sent to the Hub.
    """
    return (
        bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?", name)) and not Path(name.split("/")[0]).exists()
    )


def model_folder(name: Path) -> Path:
    """Give the folder that holds a model's `config.json`, which may have to be downloaded."""
    return download(name.as_posix(), [CONFIG_FILE]) if is_hub_id(name.as_posix()) else name.expanduser()


def licence_in(folder: Path) -> str | None:
    """Read the licence that the header of a folder's model card states."""
    card = folder / CARD_FILE
    header = re.match(
        r"(?s)---\n(.*?\n)---", card.read_text("utf-8-sig", "replace") if card.is_file() else ""
    )
    stated = re.findall(r"(?m)^license(?:_name)?:[\s-]*[\"']?([\w.+ -]+)", header[1] if header else "")
    return ", ".join(each.strip() for each in stated) or None


def download(name: str, files: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """Download these files, all of one commit, and give their folder in the Hub's cache.

    `optional` holds patterns of further files, which are taken where the repository has them.
    """
    require_extra("hub", f"{name} is no folder here. Loading it from the Hugging Face Hub", "huggingface_hub")
    import huggingface_hub

    repository, _, revision = name.partition("@")
    try:
        for file in files:
            folder = Path(huggingface_hub.hf_hub_download(repository, file, revision=revision or None)).parent
            revision = folder.name
        if optional:
            huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=list(optional))
    except Exception as error:  # Its errors come from several HTTP libraries, by version.
        raise InputError(
            f"{name} is no folder here, and the Hugging Face Hub did not give it. Check the name and the "
            f"network, or give a folder that holds the model. The Hub's client says: {one_line(error)}."
        ) from error
    return folder
