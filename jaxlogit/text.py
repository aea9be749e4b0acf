"""Users' text, made harmless where it is shown."""


def printable(text: object) -> str:
    """Text with control characters spelt out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
