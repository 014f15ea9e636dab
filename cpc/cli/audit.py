"""`cpc audit`."""

from dataclasses import dataclass

from cpc.cli.flags import RunFolder, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.results import JsonFile, write_result
from cpc.runtime.settings import Device


@dataclass(frozen=True)
class Flags:
    """Check that a model cannot cheat. It needs no data. The exit status is 1 if a check fails."""

    run: RunFolder
    own: OwnModules
    device: Device = "auto"
    json: JsonFile = None


def run(flags: list[str]) -> int:
    """Run `cpc audit` with these flags, and give its exit status."""
    chosen = parse_flags(Flags, flags, "audit")
    from cpc.evaluation.audit.auditing import audit  # After --help, because it imports torch.

    result = audit(chosen.own.open(chosen.run), device=chosen.device)
    write_result(str(result), result.as_json(), chosen.json)
    return 0 if result.passed else 1
