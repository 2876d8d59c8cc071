"""Pieces of POSIX shell lines that people paste."""


def require_variable(name: str, description: str) -> str:
    """Return a word that expands to `$name`, and aborts the command if that is unset or empty.

    `description` must be a literal without quotes, braces, semicolons or `$`.
    """
    return f'"${{{name}:?set it to {description}}}"'


def comment_out(text: str) -> str:
    """Turn every line of `text` into a comment. A quoted path can contain a newline."""
    return "\n".join(f"# {line}" for line in text.split("\n"))
