"""Makes untrusted text safe to show on a terminal or in a log."""


def plain(text: str) -> str:
    """Escapes the characters that a terminal or a log would act on, such as ESC, line ends and direction marks."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
