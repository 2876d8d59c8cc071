"""Renders a `Message` as Slack's text and Block Kit, within Slack's size limits."""

import html
import json
from itertools import accumulate
from typing import Any

from kafka_audit.alerts.message import TRUNCATION_NOTICE, Message
from kafka_audit.model.formatting import VALUE_LIMIT, sanitize_text

# Slack's limits. chat.update takes 4,000 characters of text, a tenth of what chat.postMessage does.
HEADER_LIMIT = 150
SECTION_LIMIT = 3000
TEXT_LIMIT = 4000
BLOCK_LIMIT = 50
# Slack documents no limit for all blocks together, but answers msg_blocks_too_long from about 13,000.
BLOCKS_JSON_LIMIT = 12_000
# For the text of a post that has blocks, or of one whose blocks Slack refused.
POST_TEXT_LIMIT = 12_000
_ICONS = {
    "critical": "\N{LARGE RED CIRCLE}",
    "warning": "\N{LARGE ORANGE CIRCLE}",
    "resolved": "\u2705",
    "closed": "\N{MEDIUM WHITE CIRCLE}",
    "report": "\N{CLIPBOARD}",
}


def render_slack_text(message: Message, limit: int = TEXT_LIMIT) -> str:
    """Return the text for notifications and screen readers. Whole lines beyond `limit` are omitted."""
    lines = [html.escape(line, quote=False) for line in message.list_body_lines()]
    footer = [_escape_text(line, VALUE_LIMIT) for line in message.list_footer_lines()]
    if _count_units("\n".join([*lines, *footer])) > limit:
        footer.insert(0, TRUNCATION_NOTICE)
        lines[0] = _escape_text(message.headline, VALUE_LIMIT)
        available = limit - _count_units("\n".join(footer))
        totals = accumulate(_count_units(line) + 1 for line in lines)
        lines = lines[: sum(total <= available for total in totals)]
    return "\n".join([*lines, *footer])


def render_blocks(message: Message) -> list[dict[str, Any]]:
    """Return the blocks that fit. Untrusted text goes only into elements that parse no markup."""
    first, *body, last = blocks = _build_all_blocks(message)
    while body and not _is_within_limits(blocks):
        body.pop()
        blocks = [first, *body, _build_section(_build_plain_text(TRUNCATION_NOTICE)), last]
    return blocks


def is_within_block_limits(message: Message) -> bool:
    return _is_within_limits(_build_all_blocks(message))


def _build_all_blocks(message: Message) -> list[dict[str, Any]]:
    blocks = [
        {
            "type": "header",
            "text": _build_plain_text(f"{_ICONS[message.tone]} {message.headline}", HEADER_LIMIT),
        }
    ]
    for prose, commands in message.list_sections():
        blocks += (_build_section(_build_plain_text(text)) for text in _pack_lines(prose))
        blocks += map(_build_code_block, _pack_lines(commands))
    footer = [
        _build_plain_text(message.format_age()),
        *(_build_link(label, target) for label, target in message.links.items()),
    ]
    return [*blocks, {"type": "context", "elements": footer}]


def _count_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _is_within_code_section_limit(text: str) -> bool:
    return _count_units(html.escape(text, quote=False)) <= SECTION_LIMIT - len("``````")


def _pack_lines(lines: list[str]) -> list[str]:
    """Join `lines` into as few sections as hold them. A line that exceeds a section stays alone."""
    texts: list[str] = []
    for line in lines:
        if texts and _is_within_code_section_limit(joined := f"{texts[-1]}\n{line}"):
            texts[-1] = joined
        else:
            texts.append(line)
    return [text for text in texts if text]


def _build_code_block(code: str) -> dict[str, Any]:
    if "`" not in code and _is_within_code_section_limit(code):
        return _build_section(_build_mrkdwn(f"```{html.escape(code, quote=False)}```"))
    # mrkdwn has no escape for a backtick. Rich text is literal, and exempt from a section's limit.
    preformatted = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": code}]}
    return {"type": "rich_text", "elements": [preformatted]}


def _is_within_limits(blocks: list[dict[str, Any]]) -> bool:
    return len(blocks) <= BLOCK_LIMIT and len(json.dumps(blocks)) <= BLOCKS_JSON_LIMIT


def _escape_text(text: str, limit: int) -> str:
    """Escape &, < and >, and truncate to `limit` UTF-16 code units."""
    escaped = html.escape(text, quote=False)
    units = escaped.encode("utf-16-le")
    if len(units) <= 2 * limit:
        return escaped
    cut = units[: 2 * (limit - 1)].decode("utf-16-le", errors="ignore")
    return (cut[: cut.rfind("&")] if cut.rfind("&") > cut.rfind(";") else cut) + "…"


def _build_plain_text(text: str, limit: int = SECTION_LIMIT) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escape_text(text, limit), "emoji": False}


def _build_section(text: dict[str, Any]) -> dict[str, Any]:
    return {"type": "section", "text": text}


def _build_mrkdwn(text: str) -> dict[str, Any]:
    # Without `verbatim`, Slack turns a bare @channel into a mention.
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def _build_link(label: str, target: str) -> dict[str, Any]:
    if not target.startswith(("http://", "https://")):
        return _build_plain_text(sanitize_text(f"{label}: {target}"))
    url = sanitize_text(target, SECTION_LIMIT).replace("|", "%7C").replace(" ", "%20")
    return _build_mrkdwn(f"<{_escape_text(url, SECTION_LIMIT - 100)}|{label}>")
