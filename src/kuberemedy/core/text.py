"""The one place where a file's bytes become text."""

# It tells the UTF forms apart by the BOM or the first zero bytes. Libraries that judge the content
# take colour codes, no-break spaces or a stray byte for a sign of another encoding.
from json import detect_encoding


def decode(data: bytes) -> str:
    """In UTF-8 a stray byte, as in a rule's comment, is kept as a surrogate. The BOM is dropped."""
    encoding = detect_encoding(data)
    return data.decode(encoding, "surrogateescape" if "utf-8" in encoding else "replace")


def encode_like(text: str, original: bytes) -> bytes:
    """For an edited file: with the original's encoding, and its BOM if it has one."""
    encoding: str = detect_encoding(original)
    if encoding in ("utf-16", "utf-32"):
        # These two would write in the controller's byte order, and not in the file's.
        text, encoding = f"\ufeff{text}", encoding + ("-le" if original[0] == 0xFF else "-be")
    return text.encode(encoding, "surrogateescape")
