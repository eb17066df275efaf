"""The store's tables, in SQLite's words. PostgreSQL gets the same with its own types."""

# Append only. A database's format is the number of these that have been applied to it.
MIGRATIONS = [
    (
        """CREATE TABLE sessions (
            id TEXT PRIMARY KEY, workspace TEXT NOT NULL, title TEXT NOT NULL,
            parent_id TEXT, created REAL NOT NULL, updated REAL NOT NULL, state BLOB NOT NULL)""",
        "CREATE INDEX sessions_by_parent ON sessions (parent_id, updated)",
        """CREATE TABLE messages (
            session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
            position INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (session_id, position))""",
        "CREATE TABLE flow_runs (id TEXT PRIMARY KEY, created REAL NOT NULL, body BLOB NOT NULL)",
        """CREATE TABLE flow_steps (
            run_id TEXT NOT NULL REFERENCES flow_runs ON DELETE CASCADE,
            name TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (run_id, name))""",
    ),
    (
        """CREATE TABLE turns (
            session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
            number INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (session_id, number))""",
        """CREATE TABLE notes (
            session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
            number INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (session_id, number))""",
        # The user's messages again, in a form that a search can scan quickly.
        """CREATE TABLE prompts (
            session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
            position INTEGER NOT NULL, words TEXT NOT NULL, UNIQUE (session_id, position))""",
        "ALTER TABLE flow_runs ADD COLUMN workspace TEXT",
        "ALTER TABLE flow_runs ADD COLUMN graph BLOB",
        """CREATE TABLE flow_states (
            run_id TEXT NOT NULL REFERENCES flow_runs ON DELETE CASCADE,
            name TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (run_id, name))""",
        """CREATE TABLE comparisons (
            id TEXT PRIMARY KEY, workspace TEXT NOT NULL, created REAL NOT NULL,
            body BLOB NOT NULL)""",
        # Empty in SQLite, where memory is in files.
        "CREATE TABLE memories (name TEXT PRIMARY KEY, content TEXT NOT NULL)",
        "CREATE TABLE deleted (id TEXT PRIMARY KEY) WITHOUT ROWID",
        """CREATE TABLE leases (
            id TEXT PRIMARY KEY, token TEXT NOT NULL, holder TEXT NOT NULL, expires REAL NOT NULL)
            WITHOUT ROWID""",
        # The channel. A feed's id is the token of the lease that it was written under.
        """CREATE TABLE feeds (
            id TEXT PRIMARY KEY, owner_id TEXT NOT NULL, created REAL NOT NULL, ended REAL)
            WITHOUT ROWID""",
        "CREATE INDEX feeds_by_owner ON feeds (owner_id, created)",
        """CREATE TABLE events (
            feed_id TEXT NOT NULL REFERENCES feeds ON DELETE CASCADE,
            last INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (feed_id, last))""",
        """CREATE TABLE signals (
            feed_id TEXT NOT NULL REFERENCES feeds ON DELETE CASCADE,
            kind TEXT NOT NULL, PRIMARY KEY (feed_id, kind)) WITHOUT ROWID""",
        """CREATE TABLE approvals (
            id TEXT PRIMARY KEY, owner_id TEXT NOT NULL, feed_id TEXT NOT NULL,
            created REAL NOT NULL, digest TEXT NOT NULL, request BLOB NOT NULL,
            draft BLOB, answer BLOB)""",
    ),
]

MAX_SEARCHED = 4000
"""How many characters of each prompt a search looks at."""


def searchable(text: str) -> str:
    """PostgreSQL's text cannot hold NUL, and neither database folds the case of every script."""
    return text[:MAX_SEARCHED].replace("\0", " ").casefold()
