import secrets
import time


def new_id(prefix: str) -> str:
    """Begins with the time, so that a million inserts append to an index instead of scattering over it."""
    return f"{prefix}{time.time_ns() // 1000:014x}{secrets.token_hex(6)}"


def new_seed() -> int:
    """Short enough to survive a spreadsheet's 15 digits and JavaScript's numbers."""
    return secrets.randbits(48)
