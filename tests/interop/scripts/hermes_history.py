"""Writes conversations into HERMES_HOME with Hermes Agent's own code.

Usage: hermes_history.py history | news | early
"""

import json
import sys

from gateway.config import Platform
from gateway.session import SessionSource, build_session_key
from hermes_constants import get_hermes_home
from hermes_state import SessionDB

db = SessionDB()

ANA = SessionSource(
    platform=Platform.TELEGRAM, chat_id="42", chat_name="Ana Müller", user_id="42", user_name="ana"
)
TOPIC = SessionSource(
    platform=Platform.TELEGRAM, chat_id="-100", chat_name="Family", chat_type="group", thread_id="7"
)
OPS = SessionSource(platform=Platform.SLACK, chat_id="C012345678", chat_type="channel", user_id="U012345678")
GONE = SessionSource(platform=Platform.DISCORD, chat_id="9", chat_name="gone")
PICTURE = {"type": "image_url", "image_url": {"url": "https://example.com/cat.png"}}


def begin(session: str, source: SessionSource, with_origin: bool = True, name: str | None = None) -> None:
    db.create_session(session, source.platform.value)
    db.record_gateway_session_peer(
        session,
        source=source.platform.value,
        session_key=build_session_key(source),
        user_id=source.user_id,
        chat_id=source.chat_id,
        chat_type=source.chat_type,
        thread_id=source.thread_id,
        display_name=name,
        origin_json=json.dumps(source.to_dict()) if with_origin else None,
    )


def history() -> None:
    begin("ana-before", ANA)
    db.append_message("ana-before", "user", "in an earlier session")
    db.end_session("ana-before", "session_reset")
    begin("ana", ANA, name="Ana")
    db.update_token_counts("ana", input_tokens=120, output_tokens=30)
    db.append_message("ana", "system", "be brief")
    db.append_message(
        "ana", "user", [{"type": "text", "text": "look"}, PICTURE, {"type": "text", "text": "你好 😀"}]
    )
    db.append_message("ana", "user", [PICTURE, {"type": "input_audio", "input_audio": {"format": "wav"}}])
    db.append_message("ana", "assistant", None, tool_calls=[{"id": "1", "function": {"name": "search"}}])
    db.append_message("ana", "tool", "found MEDIA:/tmp/tool.txt", tool_call_id="1")
    db.append_message("ana", "assistant", "here MEDIA: /tmp/a.png and MEDIA:/tmp/b.ogg")
    db.append_message("ana", "assistant", "😀é" * 1500)
    db.append_message("ana", "user", "delivered late", timestamp=1700000000)
    db.rewind_to_message("ana", db.append_message("ana", "user", "taken back"))

    begin("topic", TOPIC)
    for number in range(230):
        db.append_message("topic", "user", f"message {number}")
    begin("ops", OPS, with_origin=False)
    begin("gone", GONE)
    db.end_session("gone", "session_reset")
    db.create_session("terminal", "cli")
    db.append_message("terminal", "user", "not a conversation")


def news() -> None:
    db.append_message("terminal", "user", "not a conversation")
    db.append_message("ops", "user", [{"type": "text", "text": "is it up?"}, PICTURE])
    db.append_message("ops", "tool", "200 OK")
    db.append_message("ops", "assistant", "yes " * 200)


def early() -> None:
    """Leaves the keys to sessions.json, as Hermes did before its database held them."""
    db.create_session("ana", "telegram")
    db.append_message("ana", "user", "from before")
    entry = {
        "session_id": "ana",
        "origin": ANA.to_dict(),
        "updated_at": "2026-01-02T03:04:05",
        "total_tokens": 9,
    }
    index = get_hermes_home() / "sessions" / "sessions.json"
    index.parent.mkdir(exist_ok=True)
    index.write_text(json.dumps({"_README": "a note", build_session_key(ANA): entry}))


{"history": history, "news": news, "early": early}[sys.argv[1]]()
db.close()
