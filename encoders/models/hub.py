"""Model folders on the Hugging Face Hub."""

import re
from collections.abc import Sequence
from pathlib import Path

from encoders.errors import InputError
from encoders.extras import require_extra


def is_hub_id(name: str) -> bool:
    """Say whether a name has the form `owner/name[@revision]`.

    A mistyped run in an existing folder is not sent to the Hub.
    """
    return (
        bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?", name)) and not Path(name.split("/")[0]).exists()
    )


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
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{name} is no folder here, and the Hugging Face Hub did not give it. Check the name and the "
            f"network, or give a folder that holds the model. The Hub's client says: {cause}"
        ) from error
    return folder
