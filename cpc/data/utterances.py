"""Match the utterance ids of alignments and split lists to audio files."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from encoders.errors import InputError
from encoders.io.names import as_label
from encoders.kinds import ALL_SUFFIXES
from encoders.messages import some


class UtteranceIndex:
    """An id is a file's name, with or without its suffix, and with folders where names repeat."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in dict.fromkeys(paths):
            self._by_stem[_folded(path.stem)].append(path)

    def find(self, utterance: str, typed: bool = True) -> Path | None:
        """Find the file that shares the most trailing folders with the id.

        The folders of a `typed` id must match. Those of an alignment file's own path only break ties.
        """
        name = PurePosixPath(_folded(utterance.replace("\\", "/")))
        stem = name.stem if name.suffix in ALL_SUFFIXES else name.name
        shared = {path: shared_folders(name, path) for path in self._by_stem.get(stem, [])}
        most = max(shared.values(), default=0)
        if typed and most == 0 and name.parent.name:
            return None
        best = [path for path, count in shared.items() if count == most]
        if len(best) > 1:
            best = [path for path in best if _folded(path.name) == name.name] or best
        if len(best) > 1 and typed:
            raise InputError(f"The id {utterance!r} fits {some(best, 2)}. Add its folders to the id.")
        return best[0] if len(best) == 1 else None

    def find_moved(self, utterances: Iterable[str]) -> dict[str, Path | None]:
        """Find files by their paths on another machine, where any of their folders may have had other names.

        A file is not taken if it parts from a path at a folder that another of the paths does have.
        """
        names = {each: PurePosixPath(_folded(each.replace("\\", "/"))) for each in utterances}
        known = {pair for name in names.values() for pair in enumerate(reversed(name.parts[:-1]))}
        found = dict[str, Path | None]()
        for typed, name in names.items():
            fitting = []
            for path in self._by_stem.get(name.stem if name.suffix in ALL_SUFFIXES else name.name, []):
                depth = shared_folders(name, path)
                parting = path.parts[-depth - 2 :][:1] if depth < len(name.parts) - 1 else ()
                fitting += [] if any((depth, _folded(each)) in known for each in parting) else [path]
            own = UtteranceIndex(fitting)
            found[typed] = own.find(typed) or own.find(name.name)
        return found


def _folded(name: str) -> str:
    return as_label(name.casefold())


def shared_folders(a: PurePosixPath | Path, b: Path) -> int:
    """Count the folders above their files that two paths have in common, from the innermost on."""
    count = 0
    for left, right in zip(reversed(a.parts[:-1]), reversed(b.parts[:-1]), strict=False):
        if _folded(left) != _folded(right):
            break
        count += 1
    return count
