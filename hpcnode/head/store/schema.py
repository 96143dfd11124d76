"""Numbered migrations. A released one is never edited; `user_version` counts those applied."""

APPLICATION_ID = 0x4850434E  # "HPCN"

MIGRATIONS = [
    """
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        owner TEXT NOT NULL,
        name TEXT NOT NULL,
        project TEXT NOT NULL,
        template TEXT NOT NULL,
        state TEXT NOT NULL,
        ended_at REAL,
        live INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX jobs_by_state ON jobs (state, id);
    CREATE INDEX jobs_by_end ON jobs (live, ended_at);
    CREATE TABLE origins (key TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE tasks (
        job INTEGER NOT NULL,
        id INTEGER NOT NULL,
        origin TEXT NOT NULL,
        spec BLOB NOT NULL,
        PRIMARY KEY (job, id)
    );
    CREATE TABLE progress (
        job INTEGER NOT NULL,
        task INTEGER NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (job, task)
    ) WITHOUT ROWID;
    CREATE TABLE items (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
    CREATE TABLE attempts (
        job INTEGER NOT NULL,
        task INTEGER NOT NULL,
        position INTEGER NOT NULL,
        number INTEGER NOT NULL,
        nodes TEXT NOT NULL,
        cores INTEGER NOT NULL,
        started REAL NOT NULL,
        ended REAL NOT NULL,
        cause TEXT NOT NULL,
        exit_code INTEGER,
        signal INTEGER,
        cpu_seconds REAL NOT NULL,
        peak_memory INTEGER NOT NULL,
        message TEXT NOT NULL,
        PRIMARY KEY (job, task, position, number)
    ) WITHOUT ROWID;
    CREATE TABLE outputs (
        id INTEGER PRIMARY KEY,
        job INTEGER NOT NULL,
        task INTEGER NOT NULL,
        position INTEGER NOT NULL,
        number INTEGER NOT NULL,
        streams BLOB NOT NULL
    );
    CREATE INDEX outputs_by_attempt ON outputs (job, task, position, number);
    CREATE INDEX outputs_by_job ON outputs (job);
    CREATE TABLE charges (
        job INTEGER NOT NULL,
        site TEXT NOT NULL,
        node TEXT NOT NULL,
        hour INTEGER NOT NULL,
        owner TEXT NOT NULL,
        project TEXT NOT NULL,
        attempts INTEGER NOT NULL,
        cpu_seconds REAL NOT NULL,
        core_seconds REAL NOT NULL,
        gpu_seconds REAL NOT NULL,
        peak_memory INTEGER NOT NULL,
        PRIMARY KEY (job, site, node, hour)
    ) WITHOUT ROWID;
    CREATE TABLE tenancies (
        node TEXT NOT NULL,
        account TEXT NOT NULL,
        owner TEXT NOT NULL,
        job INTEGER NOT NULL,
        began REAL NOT NULL,
        ended REAL
    );
    CREATE UNIQUE INDEX open_tenancies ON tenancies (job, node) WHERE ended IS NULL;
    CREATE TABLE replies (key TEXT NOT NULL, at REAL NOT NULL, value BLOB NOT NULL);
    """,
    # `format_2.upgrade` fills these.
    """
    CREATE TABLE contents (
        owner TEXT NOT NULL,
        digest TEXT NOT NULL,
        size INTEGER NOT NULL,
        used_at REAL NOT NULL,
        whole INTEGER NOT NULL,
        PRIMARY KEY (owner, digest)
    ) WITHOUT ROWID;
    CREATE TABLE small_contents (
        owner TEXT NOT NULL,
        digest TEXT NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (owner, digest)
    );
    CREATE TABLE output_sets (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        job INTEGER NOT NULL,
        task INTEGER NOT NULL,
        position INTEGER NOT NULL,
        attempt INTEGER NOT NULL,
        lease INTEGER NOT NULL,
        sweep_index INTEGER,
        owner TEXT NOT NULL,
        host TEXT NOT NULL,
        folder TEXT NOT NULL,
        problem TEXT NOT NULL,
        size INTEGER NOT NULL,
        delivered_at REAL,
        entries BLOB NOT NULL,
        UNIQUE (job, task, position)
    );
    CREATE INDEX output_sets_by_owner ON output_sets (owner, size);
    CREATE TABLE results (
        job INTEGER NOT NULL,
        task INTEGER NOT NULL,
        position INTEGER NOT NULL,
        number INTEGER NOT NULL,
        problem TEXT NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (job, task, position, number)
    );
    CREATE TABLE steps (
        job INTEGER NOT NULL,
        task INTEGER NOT NULL,
        sweep_index INTEGER NOT NULL,
        attempt INTEGER NOT NULL,
        number INTEGER NOT NULL,
        name TEXT NOT NULL,
        nodes TEXT NOT NULL,
        ranks INTEGER NOT NULL,
        cores INTEGER NOT NULL,
        started REAL NOT NULL,
        ended REAL,
        exit_code INTEGER,
        signal INTEGER,
        PRIMARY KEY (job, task, sweep_index, attempt, number)
    ) WITHOUT ROWID;
    CREATE TABLE audit (
        id INTEGER PRIMARY KEY,
        steady REAL NOT NULL,
        at REAL NOT NULL,
        kind INTEGER NOT NULL,
        user TEXT NOT NULL,
        source TEXT NOT NULL,
        action TEXT NOT NULL,
        target TEXT NOT NULL,
        detail TEXT NOT NULL
    );
    CREATE INDEX jobs_by_owner ON jobs (owner, state, id);
    CREATE INDEX jobs_by_name ON jobs (name);
    CREATE INDEX jobs_by_project ON jobs (project) WHERE project!='';
    CREATE INDEX audit_by_time ON audit (at);
    CREATE INDEX audit_by_user ON audit (user);
    CREATE INDEX audit_by_kind ON audit (kind);
    CREATE INDEX undelivered ON output_sets (job) WHERE delivered_at IS NULL;
    """,
]
