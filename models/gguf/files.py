"""Which GGUF files make up a model, judged by their names."""

import re
from collections.abc import Collection, Iterable

from promptmill.models.errors import ModelError

_PART = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.gguf)", re.IGNORECASE)
# For vision, calibration and drafting. A whole model that can draft has MTP in capitals, after its name.
_DRAFTER = "(mtp|dflash|eagle3|dspark)-"
_ACCESSORY = re.compile(rf"(?i:mmproj|imatrix[^-]*\.gguf$|(^|/){_DRAFTER})|{_DRAFTER}[^/]*$")


def is_gguf(file: str) -> bool:
    return file.lower().endswith(".gguf")


def parts_of(file: str) -> tuple[str, ...]:
    """Any part of a split model names all of them."""
    if not (part := _PART.fullmatch(file)) or not 1 <= int(part[2]) <= int(part[3]):
        return (file,)
    return tuple(f"{part[1]}-{number:05}-of-{part[3]}{part[4]}" for number in range(1, int(part[3]) + 1))


def models_among(files: Iterable[str]) -> list[str]:
    """The first part of each."""
    return sorted({parts_of(file)[0] for file in files if is_gguf(file) and not _ACCESSORY.search(file)})


def tagged_file(files: Collection[str], tag: str, repository: str) -> str:
    """A tag is the file's whole name, or else how it ends, as in Q4_K_M, or else a word in its middle."""
    models, wanted = models_among(files), _stem(tag)
    word = rf"(^|[-._/]){re.escape(wanted)}"
    found = (
        sorted({parts_of(file)[0] for file in files if is_gguf(file) and _stem(file) == wanted})
        or [file for file in models if re.search(f"{word}$", _stem(file))]
        or [file for file in models if re.search(f"{word}[-./]", _stem(file))]
    )
    if len(found) == 1:
        return found[0]
    if found:
        raise ModelError(f"{repository} has several files for {tag}. Give one after the colon: {', '.join(found)}.")
    raise ModelError(f"{repository} has no GGUF file for {tag}. It has: {', '.join(models) or 'no GGUF files'}.")


def named_bits(file: str) -> float:
    """About how many bits a weight takes in a file of this name, scales included, and rather too many."""
    tags = re.findall(r"[-._/](?:[IT]?Q|B?F|MXFP)([1-8]|16|32)(?![0-9])", f"/{file}", re.IGNORECASE)
    bits = int(tags[-1]) if tags else 32
    return bits if bits >= 16 else bits + 0.9


def _stem(file: str) -> str:
    part = _PART.fullmatch(file)
    return (part[1] if part else file).lower().removesuffix(".gguf")
