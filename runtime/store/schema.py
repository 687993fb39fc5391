"""The tables of format 5. `sqlite3 night.sqlite .schema` shows them with these comments."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

FORMAT = 5
APPLICATION_ID = int.from_bytes(b"pstn", "big")

SCHEMA = """
-- Facts. They are only ever added, and a fact's key is the same in every database.
CREATE TABLE models (
    id INTEGER PRIMARY KEY,     -- here and below: this database's own number, which no fact refers to
    key INTEGER NOT NULL UNIQUE,
    json TEXT NOT NULL,         -- its digest, classes, taxonomy and calibration, and the species list
    checksum INTEGER            -- here and below: of the row's other columns, so that damage shows
);
CREATE TABLE settings (
    id INTEGER PRIMARY KEY,
    key INTEGER NOT NULL UNIQUE,
    model INTEGER NOT NULL REFERENCES models (key),
    json TEXT NOT NULL,         -- --region and the other flags
    detector TEXT,              -- the digest of a learned one; NULL for the sheet detector
    checksum INTEGER
);
CREATE TABLE checklists (       -- that people reviewed with
    key INTEGER PRIMARY KEY,
    sequence INTEGER NOT NULL,  -- here and below: microseconds since 1970, or just above what it replaces
    text TEXT NOT NULL,
    checksum INTEGER
);
CREATE TABLE frame_facts (
    id INTEGER PRIMARY KEY,     -- in the order of reading
    key BLOB NOT NULL UNIQUE,
    settings INTEGER NOT NULL REFERENCES settings (key),
    kind TEXT NOT NULL,         -- image, video or camera
    source TEXT NOT NULL,       -- the path as it was given, or the camera without its password
    folder TEXT NOT NULL,       -- the file's, absolute; or the camera
    content TEXT,               -- a digest of the file; NULL from a camera
    copy INTEGER,               -- tells apart files with equal content
    position INTEGER NOT NULL,  -- in its video, or in one run of its camera
    file_key TEXT,              -- those three as one text, for the view `frames`
    frame_rate REAL,            -- of a video
    width INTEGER,
    height INTEGER,
    fingerprint INTEGER,        -- of its pixels
    unchanged TEXT,             -- JSON: boxes of open tracks whose picture was still there
    error TEXT,                 -- why it could not be read, or why the camera was lost
    kept TEXT,                  -- where --keep-frames saved it
    -- The rest is how it was first placed. A row of `corrections` takes its place.
    origin INTEGER NOT NULL REFERENCES origins,
    timezone TEXT NOT NULL,
    night TEXT NOT NULL,        -- the date of the noon before; empty without a time
    time TEXT,                  -- ISO 8601 with the zone's offset
    seconds REAL,               -- the same since 1970
    turn REAL NOT NULL,         -- orders a night: its seconds, unless it has none or a live clock went back
    time_source TEXT,           -- exif, filename, video, sequence or clock
    faults TEXT NOT NULL,       -- the health flags that do not depend on other frames
    checksum INTEGER
);
CREATE INDEX frames_by_content ON frame_facts (content, copy, position) WHERE content NOT NULL;
CREATE INDEX frames_by_folder ON frame_facts (folder);
CREATE INDEX failed_frames ON frame_facts (source) WHERE error NOT NULL;
CREATE TABLE corrections (      -- of a frame's time or trap, and so of its twins'. The latest counts.
    frame BLOB NOT NULL,
    sequence INTEGER NOT NULL,
    origin INTEGER NOT NULL REFERENCES origins,
    timezone TEXT NOT NULL,
    night TEXT NOT NULL,
    time TEXT,
    seconds REAL,
    turn REAL NOT NULL,
    time_source TEXT,
    faults TEXT NOT NULL,
    checksum INTEGER,
    PRIMARY KEY (frame, sequence)
) WITHOUT ROWID;
CREATE TABLE detection_facts (
    frame BLOB NOT NULL,
    number INTEGER NOT NULL,
    x REAL NOT NULL, y REAL NOT NULL, width REAL NOT NULL, height REAL NOT NULL,
    score REAL NOT NULL,        -- the detector's
    angle REAL NOT NULL,        -- degrees counter-clockwise from upright
    size REAL NOT NULL, red REAL, green REAL, blue REAL,  -- its appearance, by which it is linked
    is_counted INTEGER NOT NULL,  -- 0 keeps it out of every visit
    uid TEXT,                   -- for its visit to have, in place of one that is made from its first detection
    checksum INTEGER,
    PRIMARY KEY (frame, number)
) WITHOUT ROWID;
CREATE INDEX given_uids ON detection_facts (frame) WHERE uid NOT NULL;
CREATE TABLE crops (
    frame BLOB NOT NULL,
    number INTEGER NOT NULL,
    picture BLOB NOT NULL,      -- 24 by 24, grey
    angle REAL NOT NULL,
    worth REAL NOT NULL,        -- 1 if whole, alone and from a sound frame
    sharpness REAL NOT NULL,
    side INTEGER,               -- in the frame's pixels
    length_mm REAL,             -- along the body's axis; NULL without --sheet-width-mm, or if cut or crowded
    jpeg BLOB NOT NULL,         -- square, as the insect lay
    checksum INTEGER,
    PRIMARY KEY (frame, number)
);
CREATE TABLE readings (         -- what a model made of one detection
    frame BLOB NOT NULL,
    number INTEGER NOT NULL,
    sequence INTEGER NOT NULL,  -- the model of a visit's latest reading names it. Those with 1 join tracks.
    model INTEGER NOT NULL REFERENCES models (key),
    angle REAL NOT NULL,
    label TEXT,                 -- the best candidate for this detection alone
    evidence BLOB,              -- MessagePack: probabilities and scores, which are pooled over a visit
    name TEXT,                  -- JSON: a name for its visit, where that is given in place of evidence
    embedding BLOB,             -- of a crop: 4 bytes that name the model, then float16
    checksum INTEGER,
    PRIMARY KEY (frame, number, sequence, model)
);
CREATE TABLE decisions (        -- what people did in review
    uid TEXT PRIMARY KEY,
    sequence INTEGER NOT NULL,
    person TEXT NOT NULL,
    time TEXT,                  -- ISO 8601
    kind TEXT NOT NULL,         -- name, join, split, audit or undo
    undoes TEXT REFERENCES decisions,
    checksum INTEGER
) WITHOUT ROWID;
CREATE INDEX decisions_in_order ON decisions (sequence);
CREATE INDEX undone_decisions ON decisions (undoes) WHERE undoes NOT NULL;
CREATE TABLE marks (            -- the detections that a decision points at
    decision TEXT NOT NULL REFERENCES decisions,
    place INTEGER NOT NULL,
    frame BLOB NOT NULL,
    number INTEGER NOT NULL,
    claim TEXT NOT NULL,        -- JSON: its name, whether it is another detection's insect, or that it is audited
    checksum INTEGER,
    PRIMARY KEY (decision, place)
);
CREATE INDEX marks_of_frame ON marks (frame);
CREATE TABLE positions (        -- where a trap stood in a night, from season.toml. The latest counts.
    origin INTEGER NOT NULL REFERENCES origins,
    night TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    latitude REAL NOT NULL,
    longitude REAL NOT NULL,
    checksum INTEGER,
    PRIMARY KEY (origin, night, sequence, latitude, longitude)
) WITHOUT ROWID;

-- What this database calls things.
CREATE TABLE traps (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    is_named INTEGER NOT NULL   -- by a person, and not after a folder
);
CREATE TABLE origins (          -- a trap as facts refer to it: by the name and the frame with which it was begun
    key INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    trap INTEGER NOT NULL REFERENCES traps,
    checksum INTEGER
);
CREATE TABLE visit_numbers (    -- a visit has the earliest number that was given to any of its detections
    id INTEGER PRIMARY KEY,
    visit INTEGER NOT NULL UNIQUE,
    frame INTEGER NOT NULL REFERENCES frame_facts,
    number INTEGER NOT NULL
);
CREATE INDEX numbers_of_frame ON visit_numbers (frame, number);

-- Derived. `DELETE FROM night_frames` has it all made again.
CREATE TABLE night_frames (
    frame INTEGER PRIMARY KEY REFERENCES frame_facts,
    trap INTEGER NOT NULL REFERENCES traps,
    timezone TEXT NOT NULL,
    night TEXT NOT NULL,
    time TEXT,
    seconds REAL,
    turn REAL NOT NULL,
    time_source TEXT,
    faults TEXT NOT NULL,
    health TEXT NOT NULL,       -- space-separated: dark blown_out blurred damaged frozen gap resized clock
    is_twin INTEGER NOT NULL,   -- another frame is the same picture, and counts in its place
    checksum INTEGER
);
CREATE INDEX frames_by_night ON night_frames (trap, night, seconds);
CREATE TABLE links (            -- each detection that is in a visit
    frame INTEGER NOT NULL REFERENCES frame_facts,
    number INTEGER NOT NULL,
    track INTEGER,              -- counted within its night
    visit INTEGER NOT NULL REFERENCES night_visits,
    is_twin INTEGER NOT NULL,
    PRIMARY KEY (frame, number)
) WITHOUT ROWID;
CREATE INDEX links_of_visit ON links (visit, is_twin, track);
CREATE TABLE visit_marks (
    decision TEXT NOT NULL,
    place INTEGER NOT NULL,
    visit INTEGER NOT NULL REFERENCES night_visits,
    PRIMARY KEY (decision, place)
) WITHOUT ROWID;
CREATE INDEX marks_of_visit ON visit_marks (visit);
CREATE TABLE night_visits (
    visit INTEGER PRIMARY KEY,
    uid TEXT NOT NULL,
    trap INTEGER NOT NULL REFERENCES traps,
    night TEXT NOT NULL,
    label TEXT,                 -- the class; NULL if no species is stated
    taxon TEXT,                 -- the scientific name; NULL for unknown
    rank TEXT,
    is_moth INTEGER,            -- 0 for a fly, a beetle or dirt; NULL if nobody said
    is_insect INTEGER NOT NULL, -- 0 where a person saw a stain or a screw. No report counts it.
    confidence REAL NOT NULL,
    top TEXT NOT NULL,          -- JSON: [{"label", "probability"}], best first
    person TEXT,                -- these three are NULL while the name is the model's
    decision TEXT REFERENCES decisions,
    named_at TEXT,
    is_disputed INTEGER NOT NULL,  -- it has another name, which its person had not seen
    model INTEGER NOT NULL REFERENCES models (key),
    model_species TEXT,         -- what the model says, whatever a person does
    by_model BLOB NOT NULL,     -- MessagePack: all that the model says, and the crops that are chosen
    crop_frame INTEGER REFERENCES frame_facts,
    crop_number INTEGER,
    crop_angle REAL NOT NULL,
    length_mm REAL,
    checksum INTEGER
);
CREATE INDEX visits_by_night ON night_visits (trap, night);
CREATE TABLE visit_changes (    -- for whoever holds visits in memory
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    visit INTEGER NOT NULL UNIQUE
);
CREATE TABLE due_nights (       -- those with facts that are not yet derived
    trap INTEGER NOT NULL REFERENCES traps,
    night TEXT NOT NULL,
    has_new_frames INTEGER NOT NULL,
    PRIMARY KEY (trap, night)
);

-- The state of a run.
CREATE TABLE progress (         -- what a run needs in order to continue a night, as MessagePack
    trap INTEGER NOT NULL REFERENCES traps,
    night TEXT NOT NULL,
    part TEXT NOT NULL,         -- tracks, looks, search, searched picture, clock, vitals or samples
    state BLOB NOT NULL,
    checksum INTEGER,
    PRIMARY KEY (trap, night, part)
);
CREATE TABLE heartbeat (        -- of the latest run
    id INTEGER PRIMARY KEY CHECK (id = 1),
    json TEXT NOT NULL
);
CREATE TABLE preview (          -- a camera's newest frame, for pstn-review's live page
    id INTEGER PRIMARY KEY CHECK (id = 1),
    wanted_until REAL,          -- seconds since 1970. Until then each frame is put here.
    json TEXT,
    whole BLOB,                 -- JPEG, reduced
    detail BLOB                 -- JPEG, of a part at the camera's resolution
);

CREATE VIEW placed_frames AS    -- each frame's facts, at its present time and trap
SELECT id, key, settings, kind, source, folder, content, copy, position, file_key, frame_rate, width, height,
       fingerprint, unchanged, error, kept, origin, trap, n.timezone, n.night, n.time, n.seconds, n.turn,
       n.time_source, n.faults, health, is_twin
FROM night_frames AS n JOIN frame_facts ON id = frame;

-- For people's queries. Their columns never change.
CREATE VIEW frames AS
SELECT id, file_key AS key, kind, source, position, frame_rate, time, seconds, time_source,
       nullif(night, '') AS night, width, height, health, error
FROM placed_frames WHERE NOT is_twin;
CREATE VIEW detections AS
SELECT f.id AS frame, visit, x, y, d.width, d.height, score, angle
FROM links JOIN frame_facts AS f ON f.id = links.frame
JOIN detection_facts AS d ON d.frame = f.key AND d.number = links.number WHERE NOT is_twin;
CREATE VIEW visits AS
SELECT visit AS id, label, confidence, top, crop_frame, crop_angle, jpeg AS crop
FROM night_visits LEFT JOIN frame_facts AS f ON f.id = crop_frame
LEFT JOIN crops ON crops.frame = f.key AND number = crop_number;
CREATE VIEW setup AS            -- the latest settings
SELECT json_object(
    'model', json_extract(m.json, '$.digest'), 'model_name', json_extract(m.json, '$.name'),
    'classes', json(json_extract(m.json, '$.classes')), 'species', json(json_extract(m.json, '$.species')),
    'timezone', json_extract(s.json, '$.timezone'),
    'flags', printf('--region %s,%s,%s,%s --min-size %s --time-from %s',
                    json_extract(s.json, '$.region[0]'), json_extract(s.json, '$.region[1]'),
                    json_extract(s.json, '$.region[2]'), json_extract(s.json, '$.region[3]'),
                    json_extract(s.json, '$.min_size'), json_extract(s.json, '$.time_from'))
) AS json FROM settings AS s JOIN models AS m ON m.key = s.model ORDER BY s.id DESC LIMIT 1;
CREATE TRIGGER visits_are_named_in_review INSTEAD OF UPDATE ON visits
BEGIN SELECT raise(ABORT, 'name a visit in pstn-review, or with pstn.runtime.Review'); END;
"""


@contextmanager
def reference_database() -> Iterator[sqlite3.Connection]:
    """Open an empty database of this format in memory, for asking what the schema defines."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        db.executescript(SCHEMA)
        yield db
