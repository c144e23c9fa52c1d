"""The tables of a journal's file. They are a stored format."""

from toolspeak.journal.sql.responses import ROW_SIZE

VERSION = 1
APPLICATION_ID = 0x7453706B
FIRST_TABLES = f"""
BEGIN;
CREATE TABLE conversations (id TEXT PRIMARY KEY, used REAL NOT NULL);
CREATE INDEX conversations_by_use ON conversations (used);
CREATE TABLE turns (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    summary BLOB NOT NULL,
    written BLOB NOT NULL,
    details BLOB NOT NULL
);
CREATE INDEX turns_by_conversation ON turns (conversation, number);
CREATE TABLE keys (key TEXT PRIMARY KEY, turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE) WITHOUT ROWID;
CREATE INDEX keys_by_turn ON keys (turn);
CREATE TABLE prompts (
    turn INTEGER PRIMARY KEY REFERENCES turns ON DELETE CASCADE,
    conversation TEXT NOT NULL,
    shared INTEGER NOT NULL,
    rest BLOB NOT NULL,
    tools BLOB
);
CREATE INDEX prompts_by_conversation ON prompts (conversation, turn);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""
ADDED_TABLES = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS links (
    digest BLOB NOT NULL UNIQUE,
    parent BLOB REFERENCES links (digest),
    item BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS links_by_parent ON links (parent);
CREATE TABLE IF NOT EXISTS responses (
    id TEXT PRIMARY KEY,
    used REAL NOT NULL,
    history BLOB REFERENCES links (digest),
    body BLOB NOT NULL REFERENCES links (digest)
);
CREATE INDEX IF NOT EXISTS responses_by_use ON responses (used);
CREATE INDEX IF NOT EXISTS responses_by_history ON responses (history);
CREATE INDEX IF NOT EXISTS responses_by_body ON responses (body);
CREATE TABLE IF NOT EXISTS links_size AS SELECT 0 AS size;
CREATE TRIGGER IF NOT EXISTS link_added AFTER INSERT ON links
    BEGIN UPDATE links_size SET size = size + length(new.item) + {ROW_SIZE}; END;
CREATE TRIGGER IF NOT EXISTS link_removed AFTER DELETE ON links
    BEGIN UPDATE links_size SET size = size - length(old.item) - {ROW_SIZE}; END;
CREATE TABLE IF NOT EXISTS running (id TEXT PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS running_in (id TEXT PRIMARY KEY REFERENCES running ON DELETE CASCADE, gateway TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS turn_teams (turn INTEGER PRIMARY KEY REFERENCES turns ON DELETE CASCADE, team TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS response_teams (
    response TEXT PRIMARY KEY REFERENCES responses ON DELETE CASCADE,
    team TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS steps (
    turn INTEGER PRIMARY KEY REFERENCES turns ON DELETE CASCADE,
    parent TEXT NOT NULL,
    answer_key TEXT NOT NULL,
    words TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS steps_by_parent ON steps (parent);
CREATE INDEX IF NOT EXISTS steps_by_answer ON steps (answer_key);
CREATE TABLE IF NOT EXISTS inputs (
    turn INTEGER PRIMARY KEY REFERENCES turns ON DELETE CASCADE,
    conversation TEXT NOT NULL,
    size INTEGER NOT NULL,
    words TEXT NOT NULL,
    results TEXT NOT NULL,
    messages BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS inputs_by_conversation ON inputs (conversation, size);
COMMIT;
"""
"""These are added to a file that lacks them. Earlier releases pass over them, so the version stays."""
