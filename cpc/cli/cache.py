"""`cpc cache`."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cpc.cli.flags import parse_flags
from encoders.errors import InputError, require_range
from encoders.messages import counted


@dataclass(frozen=True)
class Flags:
    """List the caches of decoded data, or delete from them. All of it can be computed again."""

    cache_dir: Path | None = None
    """None is $CPC_CACHE_DIR, or else the user's cache folder."""
    prune: bool = False
    """Delete what was made of files that have since changed or gone."""
    older_than: float | None = None
    """With --prune, also delete whatever has not been used for this many days. 0 deletes everything."""

    def __post_init__(self) -> None:
        require_range(self, "older_than", 0)
        if self.older_than is not None and not self.prune:
            raise InputError("--older-than is for --prune. Add that, or leave it out.")


def run(flags: list[str]) -> None:
    """Run `cpc cache` with these flags."""
    chosen = parse_flags(Flags, flags, "cache")
    from rich.filesize import decimal

    from cpc.data.cache_files import cache_folder
    from cpc.data.cache_upkeep import Holding, holdings, prune

    folder = cache_folder(chosen.cache_dir)
    if chosen.prune:
        freed, busy = prune(folder, chosen.older_than)
        print(
            f"Freed {decimal(freed)}." + "".join(f" Left {path.name}, which is being built." for path in busy)
        )
    found, alike = holdings(folder), defaultdict[object, list[Holding]](list)
    for each in found:
        alike[each.holds if each.files is None else each.path].append(each)
    for first, *others in alike.values():
        what = f"{first.holds} ({len(others) + 1:,})"
        if first.files is not None:
            what = f"{first.holds}: {counted(first.files, 'item')} in {first.root or first.path}"
        size, day = sum(each.size for each in (first, *others)), datetime.fromtimestamp(first.used).date()
        print(f"{decimal(size):>10}  last used {day}  {what}")
    stale = sum(each.stale for each in found)
    advice = f" cpc cache --prune would free {decimal(stale)}." if stale else ""
    print(f"{folder} holds {decimal(sum(each.size for each in found))}.{advice}")
