//! Each platform's requests and answers, as its API documents them.

use serde_json::{Value, json};

use super::column;
use super::sending::{Sender, TOKEN, accepted};
use crate::support::*;

const RISKY: &str = "*a* <b>&</b> <!channel> @everyone @room";

fn authorization(sender: &Sender) -> String {
    sender.mock.requests().last().unwrap().headers.get("authorization").unwrap().to_owned()
}

#[test]
fn telegram_gets_plain_text_and_no_general_topic() {
    let sender = Sender::answered([(200, json!({"ok": true, "result": {"message_id": 9}}))]);
    let result = sender.send("telegram:-100:1", RISKY);
    assert_eq!(
        result,
        json!({"success": true, "platform": "telegram", "chat_id": "-100", "message_id": "9"})
    );
    sender.send("telegram:@news", "hi");

    assert_eq!(sender.paths()[0], format!("POST /bot{TOKEN}/sendMessage"));
    assert_eq!(
        sender.bodies(),
        json!([{"chat_id": -100, "text": RISKY}, {"chat_id": "@news", "text": "hi"}])
    );
}

#[test]
fn discord_gets_escaped_text_that_may_mention_nobody() {
    let sender = Sender::answered([(200, json!({"id": "9"}))]);
    sender.send("discord:1:2", RISKY);

    assert_eq!(sender.paths(), ["POST /channels/2/messages"]);
    let content = r"\*a\* \<b>&\</b> \<!channel> @everyone @room";
    assert_eq!(sender.bodies(), json!([{"content": content, "allowed_mentions": {"parse": []}}]));
    assert_eq!(authorization(&sender), format!("Bot {TOKEN}"));
    assert!(sender.mock.requests()[0].headers.get("user-agent").unwrap().starts_with("DiscordBot ("));
}

#[test]
fn a_discord_forum_gets_one_thread_for_all_parts() {
    let not_text = json!({"code": 50008, "message": "Cannot send messages in a non-text channel"});
    let sender = Sender::answered([(400, not_text), (201, json!({"id": "8"})), (200, json!({"id": "9"}))]);
    assert_eq!(sender.send("discord:1", &format!("Report\n{}", "x".repeat(2500)))["message_id"], "9");

    assert_eq!(
        sender.paths(),
        ["POST /channels/1/messages", "POST /channels/1/threads", "POST /channels/8/messages"]
    );
    assert_eq!(sender.bodies()[1], json!({"name": "Report", "message": sender.bodies()[0]}));
}

#[test]
fn slack_gets_escaped_text_and_a_person_gets_a_direct_channel() {
    let opened = json!({"ok": true, "channel": {"id": "D012345678"}});
    let sender = Sender::answered([accepted(), (200, opened), accepted()]);
    sender.set("SLACK_BOT_TOKEN=xoxb-first, xoxb-second");
    sender.send("slack:C012345678:1700000000.000100", RISKY);
    assert_eq!(sender.send("slack:U012345678", "hi")["chat_id"], "D012345678");

    assert_eq!(
        sender.paths(),
        ["POST /chat.postMessage", "POST /conversations.open", "POST /chat.postMessage"]
    );
    let expected = json!({
        "channel": "C012345678", "thread_ts": "1700000000.000100",
        "text": "*a* &lt;b&gt;&amp;&lt;/b&gt; &lt;!channel&gt; @everyone @room",
        "mrkdwn": false, "parse": "none", "link_names": false,
    });
    assert_eq!(sender.bodies()[0], expected);
    assert_eq!(sender.bodies()[1], json!({"users": "U012345678"}));
    assert_eq!(authorization(&sender), "Bearer xoxb-first");
}

#[test]
fn whatsapp_gets_a_jid() {
    let sender = Sender::answered([(200, json!({"success": true, "messageId": "3EB0"}))]);
    assert_eq!(sender.send("whatsapp:+15550100199", RISKY)["message_id"], "3EB0");
    assert_eq!(sender.paths(), ["POST /send"]);
    assert_eq!(sender.bodies(), json!([{"chatId": "15550100199@s.whatsapp.net", "message": RISKY}]));
}

#[test]
fn signal_gets_a_recipient_or_a_group_and_a_partial_delivery_warns() {
    let outcomes = |types: Value| {
        (200, json!({"jsonrpc": "2.0", "id": 1, "result": {"timestamp": 5, "results": types}}))
    };
    let (reached, gone) = (json!({"type": "SUCCESS"}), json!({"type": "UNREGISTERED_FAILURE"}));
    let sender = Sender::answered([outcomes(json!([reached])), outcomes(json!([reached, gone]))]);
    assert_eq!(sender.send("signal:+15550100199", RISKY).get("warnings"), None);
    assert_mentions(
        sender.send("signal:group:a/b=", "hi")["warnings"].to_string(),
        &["1 of 2", "UNREGISTERED"],
    );

    assert_eq!(sender.paths()[0], "POST /api/v1/rpc");
    let expected = json!([
        {"account": "+15550100100", "message": RISKY, "recipient": ["+15550100199"]},
        {"account": "+15550100100", "message": "hi", "groupId": "a/b="},
    ]);
    assert_eq!(column(&sender.bodies(), "params"), expected);
}

#[test]
fn matrix_gets_events_that_mention_nobody_under_new_transaction_ids() {
    let sender = Sender::answered([(200, json!({"event_id": "$sent"}))]);
    assert_eq!(sender.send("matrix:!room:example.org", RISKY)["message_id"], "$sent");
    sender.send("matrix:!room:example.org:$root", "hi");

    let paths = sender.paths();
    assert!(
        paths[0].starts_with("PUT /_matrix/client/v3/rooms/%21room%3Aexample.org/send/m.room.message/"),
        "{paths:?}"
    );
    assert_ne!(paths[0], paths[1]);
    assert_eq!(sender.bodies()[0], json!({"msgtype": "m.text", "body": RISKY, "m.mentions": {}}));
    assert_mentions(sender.bodies()[1]["m.relates_to"].to_string(), &["m.thread", "$root"]);
    assert_eq!(authorization(&sender), format!("Bearer {TOKEN}"));
}

#[test]
fn a_matrix_password_gives_a_login_that_is_ended_again() {
    let sender = Sender::answered([(200, json!({"access_token": "short-lived"})), accepted()]);
    sender.home.write(".env", "MATRIX_USER_ID=@bot:example.org\nMATRIX_PASSWORD=not-a-real-password\n");
    sender.send("matrix:!room:example.org", "hi");

    assert_eq!(sender.bodies()[0]["identifier"], json!({"type": "m.id.user", "user": "@bot:example.org"}));
    assert_eq!(sender.paths()[2], "POST /_matrix/client/v3/logout");
    assert_eq!(authorization(&sender), "Bearer short-lived");
}

#[test]
fn an_encrypted_matrix_room_gets_no_plain_text() {
    let encrypted = json!({"algorithm": "m.megolm.v1.aes-sha2"});
    let sender = Sender::answered([(200, encrypted), (404, json!({"errcode": "M_NOT_FOUND"})), accepted()]);
    sender.set("MATRIX_ENCRYPTION=true");

    assert_mentions(sender.error("matrix:!closed:example.org", "hi"), &["encrypted"]);
    assert_eq!(sender.paths().len(), 1);
    assert_eq!(sender.send("matrix:!open:example.org", "hi")["success"], true);
}

#[test]
fn each_platforms_refusal_is_passed_on() {
    let signal_failure = |code: i32, outcome: Value| json!({"error": {"code": code, "message": "Failed to send message", "data": {"response": {"results": [outcome]}}}});
    for (target, status, answer, expected) in [
        (
            "telegram:1",
            403,
            json!({"ok": false, "description": "Forbidden: bot was blocked"}),
            "bot was blocked",
        ),
        (
            "telegram:-1",
            400,
            json!({"ok": false, "parameters": {"migrate_to_chat_id": -1009}}),
            "telegram:-1009",
        ),
        (
            "discord:1",
            404,
            json!({"code": 10003, "message": "Unknown Channel"}),
            "Unknown Channel (HTTP 404)",
        ),
        ("slack:C012345678", 200, json!({"ok": false, "error": "channel_not_found"}), "channel_not_found"),
        ("slack:C012345678", 200, json!({"ok": false, "error": "not_in_channel"}), "invite the bot"),
        (
            "slack:U012345678",
            200,
            json!({"ok": false, "error": "missing_scope", "needed": "im:write"}),
            "im:write",
        ),
        ("whatsapp:+1555", 503, json!({"error": "Not connected to WhatsApp"}), "Not connected"),
        (
            "signal:+1555",
            200,
            json!({"error": {"code": -32602, "message": "No such account"}}),
            "No such account",
        ),
        ("signal:+1555", 200, signal_failure(-4, json!({"type": "IDENTITY_FAILURE"})), "IDENTITY_FAILURE"),
        (
            "signal:+1555",
            200,
            signal_failure(-5, json!({"type": "RATE_LIMIT_FAILURE", "retryAfterSeconds": 90})),
            "in 90 s",
        ),
        (
            "matrix:!r:example.org",
            403,
            json!({"errcode": "M_FORBIDDEN", "error": "not in room"}),
            "not in room",
        ),
    ] {
        let sender = Sender::answered([(status, answer)]);
        assert_mentions(sender.error(target, "hi"), &["refused", expected]);
        assert_eq!(sender.paths().len(), 1);
    }
}
