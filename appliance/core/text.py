"""Text that someone else wrote, made fit to show."""


def plain(text: str) -> str:
    """Spells out whatever a terminal or a log would act on: escapes, line ends, changes of direction."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
