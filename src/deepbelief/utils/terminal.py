"""Escaping of untrusted text for display on a terminal."""


def escape_control_characters(text: str) -> str:
    """Return `text` with each unprintable character replaced by its Python escape sequence."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )
