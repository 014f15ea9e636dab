"""Match the utterance ids of alignments and split lists to audio files."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from encoders.errors import InputError
from encoders.kinds import AUDIO_SUFFIXES, IMAGE_SUFFIXES, TOKEN_SUFFIXES
from encoders.messages import some

_SUFFIXES = AUDIO_SUFFIXES | IMAGE_SUFFIXES | TOKEN_SUFFIXES


class UtteranceIndex:
    """An id is a file's name, with or without its suffix, and with folders where names repeat."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in dict.fromkeys(paths):
            self._by_stem[path.stem.casefold()].append(path)

    def find(self, utterance: str, typed: bool = True) -> Path | None:
        """Find the file that shares the most trailing folders with the id.

        The folders of a `typed` id must match. Those of an alignment file's own path only break ties.
        """
        name = PurePosixPath(utterance.replace("\\", "/").casefold())
        stem = name.stem if name.suffix in _SUFFIXES else name.name
        shared = {path: shared_folders(name, path) for path in self._by_stem.get(stem, [])}
        most = max(shared.values(), default=0)
        if typed and most == 0 and name.parent.name:
            return None
        best = [path for path, count in shared.items() if count == most]
        if len(best) > 1:
            best = [path for path in best if path.name.casefold() == name.name] or best
        if len(best) > 1 and typed:
            raise InputError(f"The id {utterance!r} fits {some(best, 2)}. Add its folders to the id.")
        return best[0] if len(best) == 1 else None


def shared_folders(a: PurePosixPath | Path, b: Path) -> int:
    """Count the folders above their files that two paths have in common, from the innermost on."""
    count = 0
    for left, right in zip(reversed(a.parts[:-1]), reversed(b.parts[:-1]), strict=False):
        if left.casefold() != right.casefold():
            break
        count += 1
    return count
