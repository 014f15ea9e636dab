"""Which data a run learned from."""

import re
from pathlib import Path

from cpc.data.corpus import Span

SEEN_FILE = "pretrained-on.txt"


def pretrained_on(run: Path) -> list[Span] | None:
    """List the recordings that gave a run its gradients, or give None for a bare model folder."""
    path = run / SEEN_FILE
    if not path.is_file():
        return None
    rows = re.findall(r"^(\S+) (\d+) (\d+)$", path.read_text(errors="replace"), re.MULTILINE)
    return [Span(digest, int(start), int(end)) for digest, start, end in rows]
