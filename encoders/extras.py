"""Optional dependencies."""

from importlib.util import find_spec

from encoders.errors import InputError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuse, naming the extra to install, if any of the modules is missing."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InputError(f"{purpose} needs {' and '.join(missing)}: pip install 'cpc-trainer[{extra}]'.")
